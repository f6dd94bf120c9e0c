//! What one request costs, and its place in the report.

use super::api::{Kind, Route};
use super::asked::Asked;
use super::meter::Reading;
use super::spending::Hold;
use crate::{BrokerReport, Ending, ModelUsage, Monitor, ProviderFault};

const KEPT_ENDINGS: usize = 16;
const KEPT_MODELS: usize = 32;
const MAX_MODEL_NAME: usize = 256;
/// What an answer may come to where the request sets no limit that every server keeps.
const MOST_OUTPUT: u64 = 128_000;
/// What an input may come to where the request's size says little of it.
const MOST_INPUT: u64 = 1_000_000;

/// One request's place in the report.
#[derive(Clone)]
pub(super) struct Log {
    pub(super) monitor: Monitor,
    pub(super) index: usize,
    pub(super) inference: bool,
    pub(super) errand: bool,
}

impl Log {
    pub(super) fn update(&self, change: impl FnOnce(&mut BrokerReport)) {
        change(&mut self.monitor.lock().brokers[self.index]);
    }

    pub(super) fn end(&self, ending: Ending, words: Option<String>) {
        if !self.inference {
            return;
        }
        self.update(|report| {
            if report.endings.len() == KEPT_ENDINGS {
                report.endings.remove(0);
            }
            report.endings.push(ending);
            let fault = ending.is_fault().then_some(ProviderFault { ending, words });
            if self.errand && report.conversed {
                report.errand_fault = fault;
            } else {
                (report.fault, report.errand_fault) = (fault, None);
            }
            report.conversed |= !self.errand;
        });
    }
}

/// The most that a request can cost. No token is shorter than a byte.
#[derive(Clone, Copy)]
pub(super) struct Worst {
    input: u64,
    output: u64,
    open_ended: bool,
}

impl Worst {
    pub(super) fn of(route: &Route, asked: &Asked, bytes: usize) -> Self {
        let output = match route.kind {
            Kind::Embedding => 0,
            // Only this API requires a limit, so only there is it sure to be kept.
            Kind::Messages => asked.max_output.unwrap_or(MOST_OUTPUT),
            _ => asked.max_output.unwrap_or(0).max(MOST_OUTPUT),
        };
        Self {
            input: bytes as u64 + if asked.open_ended { MOST_INPUT } else { 0 },
            output,
            open_ended: asked.open_ended,
        }
    }

    pub(super) fn tokens(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// An inference request that has been sent. However it is dropped, it is charged: what the answer
/// counted if that is final, and otherwise the most that it can have cost.
pub(super) struct Tab {
    pub(super) log: Log,
    pub(super) model: Option<String>,
    pub(super) worst: Worst,
    pub(super) hold: Option<Hold>,
    /// What the answer said, once there is one.
    pub(super) reading: Option<Reading>,
    /// Whether the provider turned it down, which costs nothing.
    pub(super) refused: bool,
}

impl Drop for Tab {
    fn drop(&mut self) {
        if self.refused {
            return;
        }
        let answered = self.reading.is_some();
        let reading = self.reading.take().unwrap_or_default();
        let (input, output) = (reading.input().unwrap_or(0), reading.output());
        let counted = input.saturating_add(output);
        let cost = match reading.is_final() {
            true => counted,
            false if input > 0 && !self.worst.open_ended => input.saturating_add(self.worst.output),
            false => self.worst.tokens(),
        };
        let cost = cost.max(counted);
        if let Some(hold) = &mut self.hold {
            hold.cost = cost;
        }
        let named = reading.model.as_deref().or(self.model.as_deref());
        let model = named.filter(|name| is_model_name(name));
        self.log.update(|report| {
            if answered && (!self.log.errand || !report.conversed) {
                report.model = model.map(String::from);
            }
            let usage = entry(&mut report.usage, model.unwrap_or("(unnamed)"));
            for (sum, more) in [
                (&mut usage.requests, 1),
                (&mut usage.input_tokens, input),
                (&mut usage.cached_tokens, reading.cached()),
                (&mut usage.output_tokens, output),
                (&mut usage.assumed_tokens, cost - counted),
            ] {
                *sum = sum.saturating_add(more);
            }
        });
    }
}

fn is_model_name(name: &str) -> bool {
    name.len() <= MAX_MODEL_NAME && name.bytes().all(|byte| byte.is_ascii_graphic())
}

fn entry<'u>(usage: &'u mut Vec<ModelUsage>, model: &str) -> &'u mut ModelUsage {
    let known = usage.iter().position(|entry| entry.model == model);
    let index = known.unwrap_or(usage.len().min(KEPT_MODELS));
    if index == usage.len() {
        let model = if index < KEPT_MODELS {
            model
        } else {
            "(others)"
        };
        usage.push(ModelUsage {
            model: model.into(),
            ..ModelUsage::default()
        });
    }
    &mut usage[index]
}
