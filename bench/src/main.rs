//! Measures tower-cache-aside beside its peers and prints the tables as Markdown. Linux only.
//!
//! ```text
//! bench/unpack-releases
//! cargo run --release --manifest-path bench/Cargo.toml [-- [--charts FOLDER] [SECTION]...]
//! ```

mod chart;
mod hot_loop;
mod rounds;
mod sections;
mod subjects;
mod system;
mod table;
mod trace;

use std::time::Instant;

use anyhow::{Context, Result, bail};

use sections::{Options, SECTIONS, Section};

// Two workers on any machine, so that figures from different machines describe the same set-up.
#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let mut options = Options::default();
    let mut chosen: Vec<&Section> = Vec::new();
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "-h" | "--help" => {
                println!("{}", usage());
                return Ok(());
            }
            "--charts" => {
                options.charts = Some(args.next().context("--charts needs a folder")?.into());
            }
            name => match SECTIONS.iter().find(|section| section.name == name) {
                Some(section) => chosen.push(section),
                None => bail!("unknown argument `{name}`\n\n{}", usage()),
            },
        }
    }
    if chosen.is_empty() {
        chosen.extend(SECTIONS.iter().filter(|section| section.by_default));
    }
    for program in chosen.iter().flat_map(|section| section.needs) {
        program.locate()?;
    }

    #[cfg(feature = "metrics")]
    install_recorder()?;

    let metrics = if cfg!(feature = "metrics") {
        "on"
    } else {
        "off"
    };
    println!(
        "Machine: {}. Metrics: {metrics}.\n",
        system::cpu::describe()?
    );
    for section in chosen {
        let start = Instant::now();
        (section.run)(&options)
            .await
            .with_context(|| format!("section `{}`", section.name))?;
        eprintln!("{} took {:.0?}", section.name, start.elapsed());
    }
    Ok(())
}

#[cfg(feature = "metrics")]
fn install_recorder() -> Result<()> {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    // Until upkeep drains them, histograms keep every sample, which would pass for a leak.
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(std::time::Duration::from_millis(250));
            recorder.run_upkeep();
        }
    });
    Ok(())
}

fn usage() -> String {
    let mut text = String::from("Arguments: [--charts FOLDER] [SECTION]...\n\nSections:");
    for section in SECTIONS {
        let only = if section.by_default {
            ""
        } else {
            " (only when named)"
        };
        text += &format!("\n  {:<10}{}{only}", section.name, section.about);
    }
    text
}
