//! The report of `inspect`, as text.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use minke_runtime::setup::size;

use super::{Plan, Report, TensorGroup};

/// The most tensor names, or groups of them, that a summary lists.
const NAMED: usize = 6;

/// Names of tensors, grouped by their first two parts if they are many.
pub fn summarise(names: &[String]) -> String {
    if names.len() <= NAMED {
        return names.join(", ");
    }
    let mut groups: BTreeMap<String, usize> = BTreeMap::new();
    for name in names {
        let start =
            name.match_indices('.').nth(1).map_or(name.clone(), |(dot, _)| format!("{}.*", &name[..dot]));
        *groups.entry(start).or_default() += 1;
    }
    let listed: Vec<_> =
        groups.iter().take(NAMED).map(|(start, count)| format!("{start} ({count})")).collect();
    format!(
        "{} tensors: {}{}",
        names.len(),
        listed.join(", "),
        if groups.len() > NAMED { " and more" } else { "" }
    )
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let experts = self
            .experts_per_token
            .zip(self.experts)
            .map(|(chosen, all)| format!(", {chosen} of {all} experts"));
        writeln!(f, "model     {}", self.model)?;
        writeln!(
            f,
            "family    {}, {} layers{}, up to {} tokens",
            self.family,
            self.layers,
            experts.unwrap_or_default(),
            self.max_context
        )?;
        writeln!(f, "dialect   {}", self.dialect)?;
        if let Some((revision, source)) = self.revision.zip(self.revision_source) {
            writeln!(f, "revision  {revision}, by {source}")?;
        }
        for (format, &bytes) in &self.tables {
            writeln!(f, "tables    {} of {format}, which stay on disk", size(bytes))?;
        }
        if let Some(file) = &self.vision_encoder {
            writeln!(f, "images    by the vision encoder in {file}")?;
        }
        if let Some(drafts) = &self.drafts {
            writeln!(f, "drafts    {drafts}")?;
        }
        if let Some(experts) = &self.experts_kept {
            writeln!(f, "experts   {experts}")?;
        }
        if !self.unused_tensors.is_empty() {
            writeln!(f, "unused    {}", summarise(&self.unused_tensors))?;
        }

        writeln!(f, "\n{:<16}{:>10}{:>12}  formats", "tensors", "size", "per token")?;
        for group in &self.tensors {
            writeln!(
                f,
                "  {:<14}{:>10}{:>12}  {}",
                group.role,
                size(group.bytes),
                size(group.bytes_per_token),
                group.format_shares()
            )?;
        }
        writeln!(f, "  {:<14}{:>10}{:>12}", "total", size(self.weight_bytes), size(self.bytes_per_token))?;
        let plans = || std::iter::once(&self.plan).chain(&self.further_plans);
        for plan in plans() {
            write!(f, "\n{plan}")?;
        }
        match (&self.plan.refusal, plans().find_map(|plan| plan.warning.as_ref())) {
            (Some(refusal), _) => {
                writeln!(
                    f,
                    "  It does not fit: {}.\n",
                    refusal.split_once("; ").map_or(&**refusal, |(_, advice)| advice)
                )
            }
            (None, Some(warning)) => writeln!(f, "  It fits, but {warning}.\n"),
            (None, None) => writeln!(f, "  It fits.\n"),
        }?;
        let condition = if self.experts_kept.is_some() { ", if all were on the device" } else { "" };
        writeln!(f, "decode speed ceiling, from the bytes read per token{condition}")?;
        for ceiling in &self.speed_ceiling {
            writeln!(
                f,
                "  {:<14}{:>10.1} tokens/s",
                format!("at {} GB/s", ceiling.bandwidth_gb_s),
                ceiling.decode_tok_s
            )?;
        }
        Ok(())
    }
}

impl TensorGroup {
    /// The group's weight formats with their shares of its bytes, the largest first.
    fn format_shares(&self) -> String {
        let mut formats = Vec::from_iter(&self.formats);
        formats.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        let share = |&(format, &bytes): &(&String, &u64)| match 100.0 * bytes as f64 / self.bytes as f64 {
            _ if formats.len() == 1 => format.clone(),
            ..1.0 => format!("{format} <1%"),
            percent => format!("{format} {percent:.0}%"),
        };
        formats.iter().map(share).collect::<Vec<_>>().join(", ")
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let share = self.share.as_ref().map(|share| format!(", with {share}"));
        writeln!(f, "memory on {}{}", self.device, share.unwrap_or_default())?;
        for (name, bytes, remark) in [
            ("weights", self.weight_bytes, String::new()),
            ("experts", self.streamed_expert_bytes, "  as they are read from disk".to_owned()),
            ("vision", self.vision_bytes, "  from the first image on".to_owned()),
            ("scratch", self.scratch_bytes, format!("  for chunks of {} tokens", self.chunk)),
            ("KV cache", self.cache_bytes, format!("  for a context of {} tokens", self.context)),
            ("total", self.total_bytes, String::new()),
            ("prefix cache", self.snapshot_bytes, "  at most, for its snapshots".to_owned()),
            ("headroom", self.headroom_bytes, String::new()),
            ("budget", self.budget_bytes, format!("  {}", self.budget_source)),
        ] {
            if !["experts", "vision"].contains(&name) || bytes > 0 {
                writeln!(f, "  {name:<14}{:>10}{remark}", size(bytes))?;
            }
        }
        Ok(())
    }
}
