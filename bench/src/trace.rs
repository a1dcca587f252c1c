//! Keys as skewed as real traffic.

/// The same `len` ids on every run, by Zipf's law. Id 0 is the most popular.
pub fn zipf(keys: u32, exponent: f64, len: usize) -> Vec<u64> {
    let mut total = 0.0;
    let running_sum = |rank| {
        total += f64::from(rank).powf(-exponent);
        total
    };
    let cumulative: Vec<f64> = (1..=keys).map(running_sum).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let draws = std::iter::repeat_with(|| rng.f64() * total).take(len);
    draws
        .map(|draw| cumulative.partition_point(|&sum| sum < draw) as u64)
        .collect()
}
