//! Markdown output.

pub struct Table {
    title: String,
    method: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// `columns` are separated by `|`.
    pub fn new(title: impl Into<String>, method: impl Into<String>, columns: &str) -> Self {
        let head = columns
            .split('|')
            .map(|name| name.trim().to_owned())
            .collect();
        Self {
            title: title.into(),
            method: method.into(),
            rows: vec![head],
        }
    }

    pub fn row<const N: usize>(&mut self, cells: [String; N]) {
        assert_eq!(N, self.rows[0].len(), "a row of `{}`", self.title);
        self.rows.push(cells.into());
    }

    pub fn print(mut self) {
        self.rows
            .insert(1, vec!["---".to_owned(); self.rows[0].len()]);
        let widths: Vec<usize> = (0..self.rows[0].len())
            .map(|i| {
                self.rows
                    .iter()
                    .map(|row| row[i].chars().count())
                    .fold(0, usize::max)
            })
            .collect();
        println!("### {}\n\n{}\n", self.title, self.method);
        for row in &self.rows {
            for (cell, width) in row.iter().zip(&widths) {
                print!("| {cell:width$} ");
            }
            println!("|");
        }
        println!();
    }
}

/// A whole number with thousands separators.
pub fn whole(value: f64) -> String {
    let mut text = format!("{:.0}", value.abs());
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    if value <= -0.5 {
        format!("-{text}")
    } else {
        text
    }
}

pub fn mib(bytes: f64) -> String {
    format!("{:.1}", bytes / f64::from(1 << 20))
}
