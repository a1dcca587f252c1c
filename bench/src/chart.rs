//! The charts, as SVG.

use std::path::Path;

use anyhow::{Context, Result};

const WIDTH: f64 = 760.0;
const LEFT: f64 = 230.0;
const LONGEST_BAR: f64 = 460.0;
const LINE: f64 = 26.0;

pub struct Group {
    pub title: &'static str,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: &'static str,
    pub times_floor: f64,
    pub highlighted: bool,
}

/// Draws the times of local hits.
pub fn bars(groups: &[Group], path: &Path) -> Result<()> {
    let bars = groups.iter().flat_map(|group| &group.bars);
    let scale = LONGEST_BAR / bars.map(|bar| bar.times_floor).fold(1.0, f64::max);
    let title = "Time per local hit, as a multiple of the floor (shorter is better)";
    let mut shapes = Vec::new();
    let mut y = 36.0;
    for group in groups {
        y += LINE;
        shapes.push(text(16.0, y, r#"font-weight="bold""#, group.title));
        for bar in &group.bars {
            y += LINE;
            let (top, width) = (y - 14.0, bar.times_floor * scale);
            let fill = if bar.highlighted {
                "#0b6bcb"
            } else {
                "#a3adb8"
            };
            shapes.extend([
                text(LEFT - 8.0, y, r#"text-anchor="end""#, bar.name),
                format!(
                    r#"<rect x="{LEFT}" y="{top}" width="{width:.1}" height="18" fill="{fill}"/>"#
                ),
                text(
                    LEFT + width + 6.0,
                    y,
                    "",
                    &format!("{:.2}×", bar.times_floor),
                ),
            ]);
        }
        y += LINE / 2.0;
    }
    write(path, title, y + LINE / 2.0, &shapes)
}

/// Draws each contender's good answers in each second, of at most `rate`.
pub fn lines(title: &str, rate: f64, lines: &[(&str, Vec<f64>)], path: &Path) -> Result<()> {
    const COLOURS: [&str; 6] = [
        "#0b6bcb", "#d1242f", "#bf8700", "#8250df", "#1a7f37", "#6e7781",
    ];
    let (left, right, top, bottom) = (60.0, WIDTH - LEFT + 20.0, 56.0, 296.0);
    let seconds = lines
        .iter()
        .map(|(_, points)| points.len())
        .fold(1, usize::max);
    let x = |second: f64| left + (right - left) * second / seconds as f64;
    let y = |good: f64| bottom - (bottom - top) * good / rate;
    let mut shapes = Vec::new();
    for good in (0..=4).map(|quarter| rate * f64::from(quarter) / 4.0) {
        let y = y(good);
        shapes.push(format!(
            r##"<path d="M{left} {y}H{right}" stroke="#d8dee4"/>"##
        ));
        shapes.push(text(
            left - 8.0,
            y + 4.0,
            r#"text-anchor="end""#,
            &good.to_string(),
        ));
    }
    for second in (0..=seconds).step_by(5) {
        let label = format!("{second} s");
        shapes.push(text(
            x(second as f64),
            bottom + 20.0,
            r#"text-anchor="middle""#,
            &label,
        ));
    }
    for (nth, ((name, points), colour)) in lines.iter().zip(COLOURS).enumerate() {
        let point = |(second, good): (usize, &f64)| {
            format!("{:.1},{:.1} ", x(second as f64 + 0.5), y(*good))
        };
        let points: String = points.iter().enumerate().map(point).collect();
        let width = if nth == 0 { 3.0 } else { 1.5 };
        let stroke = format!(r#"fill="none" stroke="{colour}" stroke-width="{width}""#);
        let key = top + LINE * nth as f64;
        shapes.extend([
            format!(r#"<polyline points="{points}" {stroke}/>"#),
            format!(r#"<path d="M{} {key}h20" {stroke}/>"#, right + 12.0),
            text(right + 38.0, key + 4.0, "", name),
        ]);
    }
    write(path, title, bottom + 36.0, &shapes)
}

fn write(path: &Path, title: &str, height: f64, shapes: &[String]) -> Result<()> {
    let heading = text(16.0, 28.0, r#"font-size="16" font-weight="bold""#, title);
    let shapes = shapes.join("\n");
    // The background is opaque so that the text stays legible on a dark page.
    let svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328" role="img">
<title>{title}</title>
<rect width="100%" height="100%" fill="#fff"/>
{heading}
{shapes}
</svg>
"##
    );
    std::fs::write(path, svg).with_context(|| format!("writing {}", path.display()))
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" {attributes}>{content}</text>"#)
}
