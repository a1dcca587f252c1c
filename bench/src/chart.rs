//! The bar chart of local hits, as SVG.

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

pub fn svg(groups: &[Group]) -> String {
    let bars = groups.iter().flat_map(|group| &group.bars);
    let scale = LONGEST_BAR / bars.map(|bar| bar.times_floor).fold(1.0, f64::max);
    let title = "Time per local hit, as a multiple of the floor (shorter is better)";
    let mut shapes = vec![text(
        16.0,
        28.0,
        r#"font-size="16" font-weight="bold""#,
        title,
    )];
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
    let (height, shapes) = (y + LINE / 2.0, shapes.join("\n"));
    // The background is opaque so that the text stays legible on a dark page.
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328" role="img">
<title>{title}</title>
<rect width="100%" height="100%" fill="#fff"/>
{shapes}
</svg>
"##
    )
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" {attributes}>{content}</text>"#)
}
