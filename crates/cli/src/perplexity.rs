//! The statistics of `eval`: perplexity, and KL divergence and top-1 agreement against saved logits. All sums are in F64.

use serde::Serialize;

#[derive(Default)]
pub struct Statistics {
    /// The negative log-likelihood of each predicted token, in nats.
    losses: Vec<f64>,
    /// The negative log-likelihood of each predicted token under the saved logits.
    saved_losses: Vec<f64>,
    /// The KL divergence at each position, from the saved distribution to the computed one.
    divergences: Vec<f64>,
    /// Positions at which the saved and the computed logits have the same argmax.
    agreeing: usize,
}

#[derive(Serialize)]
pub struct Report {
    tokens: usize,
    /// Tokens in each evaluation window, which is computed without the text before it.
    window: usize,
    /// All tokens but the first of each window.
    predicted_tokens: usize,
    perplexity: f64,
    /// One standard error of `perplexity`.
    perplexity_error: f64,
    #[serde(flatten)]
    comparison: Option<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    saved_perplexity: f64,
    /// The mean KL divergence, in nats, from the saved distribution to the computed one.
    kl_divergence: f64,
    kl_p99: f64,
    kl_max: f64,
    top1_agreement: f64,
}

/// The argmax (the lowest id in a tie), and the log-softmax of the logits.
fn argmax_and_logprobs(logits: &[f32]) -> (usize, Vec<f64>) {
    let top = (0..logits.len()).fold(0, |top, id| if logits[id] > logits[top] { id } else { top });
    let shifted = logits.iter().map(|&logit| f64::from(logit) - f64::from(logits[top]));
    let total = shifted.clone().map(f64::exp).sum::<f64>().ln();
    (top, shifted.map(|logit| logit - total).collect())
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl Statistics {
    /// Adds one position. `next` is the token that really follows it, and `saved` the logits to compare with.
    pub fn add(&mut self, logits: &[f32], saved: Option<&[f32]>, next: Option<u32>) {
        let (top, logprobs) = argmax_and_logprobs(logits);
        self.losses.extend(next.map(|next| -logprobs[next as usize]));
        if let Some((saved_top, saved)) = saved.map(argmax_and_logprobs) {
            self.saved_losses.extend(next.map(|next| -saved[next as usize]));
            self.divergences
                .push(saved.iter().zip(&logprobs).map(|(p, q)| p.exp() * (p - q)).sum::<f64>().max(0.0));
            self.agreeing += usize::from(top == saved_top);
        }
    }

    pub fn report(mut self, tokens: usize, window: usize) -> Report {
        let count = self.losses.len();
        let mean_loss = mean(&self.losses);
        let variance = self.losses.iter().map(|loss| (loss - mean_loss).powi(2)).sum::<f64>()
            / (count - 1).max(1) as f64;
        self.divergences.sort_by(f64::total_cmp);
        let comparison = self.divergences.last().map(|&kl_max| Comparison {
            saved_perplexity: mean(&self.saved_losses).exp(),
            kl_divergence: mean(&self.divergences),
            kl_p99: self.divergences[(99 * tokens).div_ceil(100) - 1],
            kl_max,
            top1_agreement: self.agreeing as f64 / tokens as f64,
        });
        let perplexity = mean_loss.exp();
        let perplexity_error = perplexity * (variance / count as f64).sqrt();
        Report { tokens, window, predicted_tokens: count, perplexity, perplexity_error, comparison }
    }
}

impl Report {
    pub fn to_text(&self) -> String {
        let Self { tokens, window, perplexity, perplexity_error, .. } = self;
        let mut text = format!(
            "perplexity       {perplexity:.4} ± {perplexity_error:.4} over {tokens} tokens, in windows of {window}\n"
        );
        if let Some(Comparison { saved_perplexity, kl_divergence, kl_p99, kl_max, top1_agreement }) =
            self.comparison
        {
            text += &format!("saved perplexity {saved_perplexity:.4}\n");
            text += &format!(
                "KL divergence    {kl_divergence:.2e} on average, {kl_p99:.2e} at the 99th percentile, {kl_max:.2e} at most\n"
            );
            text += &format!("top-1 agreement  {:.2}%\n", 100.0 * top1_agreement);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_positions_score_as_by_hand() {
        let mut statistics = Statistics::default();
        let logits = |probabilities: [f32; 2]| probabilities.map(|p| p.ln() + 3.0);
        statistics.add(&logits([0.25, 0.75]), Some(&logits([0.5, 0.5])), Some(0));
        statistics.add(&logits([0.9, 0.1]), Some(&logits([0.9, 0.1])), None);
        let report = statistics.report(2, 2);
        let Comparison { saved_perplexity, kl_divergence, kl_max, top1_agreement, .. } =
            report.comparison.unwrap();
        let kl = 0.5 * 2f64.ln() + 0.5 * (2f64 / 3.0).ln();
        for (found, expected) in [
            (report.perplexity, 4.0),
            (saved_perplexity, 2.0),
            (kl_max, kl),
            (kl_divergence, kl / 2.0),
            (top1_agreement, 0.5),
        ] {
            assert!((found - expected).abs() < 1e-5, "{found} for {expected}");
        }
    }
}
