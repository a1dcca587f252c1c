//! Invalidating a tag, by the number of entries that carry it.

use std::time::Instant;

use anyhow::Result;

use crate::rounds::{interleave, median, ratio_cell};
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::ours;
use crate::subjects::request::PLAIN;
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const FILLS: usize = 2;
/// A fill takes seconds and an invalidation microseconds, so each fill is timed with many tags.
const TAGS: usize = 15;

struct Group {
    name: &'static str,
    ids: std::ops::Range<u64>,
    contender: Contender,
}

pub async fn run() -> Result<()> {
    let redis = Redis::start().await?;
    let cache = ours::on_redis(&redis, "tag")?;
    let mut groups = [("few", 0..10), ("many", 10..100_010)].map(|(name, ids)| {
        let tags: Vec<_> = (0..TAGS).map(|tag| format!("{name}:{tag}")).collect();
        let extra_header = Some(("cache-tag", &*tags.join(",").leak()));
        let origin = Reply {
            len: 64,
            extra_header,
            ..Reply::PLAIN
        }
        .origin();
        Group {
            name,
            ids,
            contender: ours::contender(ours::NAME, &cache, origin, &PLAIN),
        }
    });

    let mut samples = [Vec::new(), Vec::new()];
    for fill in 1..=FILLS as u64 {
        for Group { ids, contender, .. } in &groups {
            contender.check_all(ids.clone()).await?;
            contender.check_all(ids.start..ids.start + 10).await?;
            // The entries are stored, and none of the fill before has survived.
            contender.expect_calls(fill * (ids.end - ids.start))?;
        }
        ours::settle().await;
        cache.invalidate_tag("warm-up").await?;
        let turn = async |group: &mut Group, round| {
            let tag = format!("{}:{round}", group.name);
            let start = Instant::now();
            cache.invalidate_tag(&tag).await?;
            Ok(start.elapsed().as_secs_f64() * 1e6)
        };
        for (all, new) in samples
            .iter_mut()
            .zip(interleave(TAGS, &mut groups, turn).await?)
        {
            all.extend(new);
        }
    }

    let mut table = Table::new(
        "Invalidating a tag",
        format!(
            "One cache on Redis. Each entry carries its group's {TAGS} tags, which are \
             invalidated one by one, the groups interleaved; the entries are filled {FILLS} \
             times. The first column of times has only the invalidations that met entries still \
             valid."
        ),
        "Entries with the tag | First tag of each fill, µs | Median of all, µs | × the first row",
    );
    for (group, own) in groups.iter().zip(&samples) {
        let firsts: Vec<_> = own
            .iter()
            .step_by(TAGS)
            .map(|&micros| whole(micros))
            .collect();
        table.row([
            whole((group.ids.end - group.ids.start) as f64),
            firsts.join("; "),
            whole(median(own)),
            ratio_cell(own, &samples[0]),
        ]);
    }
    table.print();
    cache.shutdown().await;
    Ok(())
}
