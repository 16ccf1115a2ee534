//! What a set costs the hot calls: modelled, and perhaps also counted or timed.

use serde::{Deserialize, Serialize, Serializer};
use systoll_measure::compare::Verdict;
use systoll_rules::calibration::{Basis, Calibration};
use systoll_rules::cost::{Cost, HOT_CALLS};
use systoll_rules::tune::Summary;
use systoll_store::{FieldGroup, field_group};

/// JSON gets no more digits than the model can stand for.
pub(crate) fn rounded<const DECIMALS: i32, S: Serializer>(value: &f64, to: S) -> Result<S::Ok, S::Error> {
    let scale = 10f64.powi(DECIMALS);
    to.serialize_f64((value * scale).round() / scale)
}

/// The size of a set, and what it costs each hot call.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SetCosts {
    /// Of those that load today.
    pub rules: usize,
    pub exit_list_entries: usize,
    pub calls: Vec<CallCost>,
}

/// One hot call under one set. The counted fields come with `--guest`, and the timed ones after a trial.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CallCost {
    pub call: String,
    #[serde(flatten)]
    pub modelled: Modelled,
    #[serde(flatten, deserialize_with = "field_group")]
    pub counted: Option<Counted>,
    #[serde(flatten, deserialize_with = "field_group")]
    pub timed: Option<Timed>,
}

/// By the cost model, above the cost under one unrelated rule.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Modelled {
    pub entries_walked: usize,
    pub rules_entered: usize,
    #[serde(serialize_with = "rounded::<0, _>")]
    pub modelled_instructions: f64,
    #[serde(serialize_with = "rounded::<1, _>")]
    pub modelled_ns: f64,
    /// Whether a rule logs the call, which costs far more than any figure here. After a count, it is what the guest saw.
    pub logged: bool,
}

impl FieldGroup for Modelled {
    const MARK: &str = "modelled_ns";
}

/// Instructions under emulation.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Counted {
    /// Of the whole call.
    pub counted_instructions: f64,
    /// Above those under one unrelated rule.
    pub counted_rule_instructions: f64,
    #[serde(skip)]
    pub is_logged_in_model: bool,
}

impl FieldGroup for Counted {
    const MARK: &str = "counted_instructions";
}

/// Times of a trial. Intervals are at 95%.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Timed {
    /// Of the whole call.
    pub timed_ns: f64,
    /// Above the time under one unrelated rule.
    pub timed_rule_ns: f64,
    pub timed_rule_interval_ns: Option<[f64; 2]>,
    /// The whole call, for each load of the set.
    pub timed_loads_ns: Vec<f64>,
    /// From the second set on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versus_first: Option<TimedChange>,
}

impl FieldGroup for Timed {
    const MARK: &str = "timed_ns";
}

/// A set's time against that of the first set.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TimedChange {
    pub difference_ns: f64,
    pub interval_ns: Option<[f64; 2]>,
    pub verdict: Verdict,
}

/// Which CPU the modelled times are for.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ModelBasis {
    pub basis: Basis,
    pub cpu: String,
}

impl From<&Calibration> for ModelBasis {
    fn from(calibration: &Calibration) -> ModelBasis {
        ModelBasis { basis: calibration.basis, cpu: calibration.cpu.clone() }
    }
}

impl From<Cost> for Modelled {
    fn from(cost: Cost) -> Modelled {
        let Cost { entries_walked, rules_entered, modelled_instructions, modelled_ns, logged } = cost;
        Modelled { entries_walked, rules_entered, modelled_instructions, modelled_ns, logged }
    }
}

impl From<Summary> for SetCosts {
    fn from(Summary { rules, exit_list_entries, costs }: Summary) -> SetCosts {
        let calls = HOT_CALLS.iter().zip(costs).map(|(hot, cost)| CallCost {
            call: hot.name.to_owned(),
            modelled: cost.into(),
            counted: None,
            timed: None,
        });
        SetCosts { rules, exit_list_entries, calls: calls.collect() }
    }
}

impl SetCosts {
    pub fn timed(&self, call: &str) -> Option<&Timed> {
        self.calls.iter().find(|one| one.call == call)?.timed.as_ref()
    }
}
