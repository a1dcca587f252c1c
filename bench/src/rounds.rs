//! Interleaved rounds and their statistics.
//!
//! A machine's speed drifts by more than the differences measured here. So contenders take short
//! turns, and a ratio is formed within each round before its median is taken.

use anyhow::Result;

/// Gives each contender one turn per round, in shuffled order. Returns each one's samples.
pub async fn interleave<C, T>(
    rounds: usize,
    contenders: &mut [C],
    mut turn: impl AsyncFnMut(&mut C, usize) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut samples: Vec<Vec<T>> = contenders.iter().map(|_| Vec::new()).collect();
    let mut order: Vec<usize> = (0..contenders.len()).collect();
    for round in 0..rounds {
        fastrand::shuffle(&mut order);
        for &i in &order {
            samples[i].push(turn(&mut contenders[i], round).await?);
        }
    }
    Ok(samples)
}

/// The nearest-rank quantile `q` of at least one value.
pub fn quantile(values: &[f64], q: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * q).ceil() as usize).max(1) - 1]
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// One figure out of samples that hold several.
pub fn column<T>(samples: &[T], figure: impl Fn(&T) -> f64) -> Vec<f64> {
    samples.iter().map(figure).collect()
}

/// Each round's sample over the baseline's sample of the same round.
pub fn ratios(samples: &[f64], baseline: &[f64]) -> Vec<f64> {
    samples.iter().zip(baseline).map(|(a, b)| a / b).collect()
}

/// The median of [`ratios`] with their quartiles, which show how far to trust it.
pub fn ratio_cell(samples: &[f64], baseline: &[f64]) -> String {
    let ratios = ratios(samples, baseline);
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|q| quantile(&ratios, q));
    if low == high {
        format!("{middle:.2}")
    } else {
        format!("{middle:.2} ({low:.2}–{high:.2})")
    }
}
