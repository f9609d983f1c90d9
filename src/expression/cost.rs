//! Counts the steps of an evaluation. Work is charged for before it is done, and by the sizes of its
//! inputs, so the limit bounds both time and memory.

use std::cell::Cell;

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelList, CelOptional, CelString, Kind};
use cel::common::value::{CowVal, Val};

/// The bytes of text in one step.
pub const BYTES_PER_STEP: u64 = 16;
/// The steps for each item of a list or a map, which takes about four times that much memory.
pub const STEPS_PER_ITEM: u64 = 4;

thread_local! {
    /// None once the running evaluation has passed its limit. The crate gives a function only its
    /// arguments, so the count has to live here. An evaluation never leaves its thread.
    static STEPS_LEFT: Cell<Option<u64>> = const { Cell::new(None) };
}

pub type Charged<T = ()> = Result<T, ExecutionError>;

/// Runs `evaluate` with `steps` to spend, and returns its result with the steps that are left. Returns
/// None if they were too few, even where CEL's `||` has swallowed that error.
pub fn within<T>(steps: u64, evaluate: impl FnOnce() -> T) -> Option<(T, u64)> {
    STEPS_LEFT.set(Some(steps));
    let result = evaluate();
    STEPS_LEFT.take().map(|left| (result, left))
}

pub fn charge(steps: u64) -> Charged {
    let left = STEPS_LEFT.get().and_then(|left| left.checked_sub(steps));
    STEPS_LEFT.set(left);
    // The crate ends every loop at once for this error.
    left.map(drop).ok_or(ExecutionError::Interrupted)
}

/// How much of a value an operation touches.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// A copy shares the maps in the value.
    Copy,
    /// A comparison or a conversion to text goes into them.
    Whole,
}

/// Charges for the size of the value, and returns the steps.
pub fn charge_for(value: &dyn Val, depth: Depth) -> Charged<u64> {
    let kind = value.get_type().kind();
    if kind == Kind::Map && depth == Depth::Copy {
        return Ok(0);
    }
    let mut steps = bytes_of(value) / BYTES_PER_STEP;
    charge(steps)?;
    let mut charge_for_item = |item: &dyn Val| {
        charge(STEPS_PER_ITEM)?;
        steps += STEPS_PER_ITEM + charge_for(item, depth)?;
        Charged::Ok(())
    };
    if let Some(list) = value.downcast_ref::<CelList>() {
        for item in list.inner() {
            charge_for_item(&**item)?;
        }
    } else if let Some(inner) = value.downcast_ref::<CelOptional>().and_then(CelOptional::inner) {
        charge_for_item(inner)?;
    } else if kind == Kind::Map
        && let Some((keys, map)) = value.as_iterable().zip(value.as_indexer())
    {
        let mut keys = keys.iter();
        while let Some(key) = keys.next() {
            charge_for_item(key)?;
            charge_for_item(&*map.get(key)?)?;
        }
    }
    Ok(steps)
}

/// Returns the length of a string or of bytes, and 0 for any other value.
pub fn bytes_of(value: &dyn Val) -> u64 {
    let text = value.downcast_ref::<CelString>().map(|text| text.len());
    text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.len())).unwrap_or(0) as u64
}

/// Returns the length of a list or a map, and 0 for any other value.
pub fn items_of(value: &dyn Val) -> u64 {
    let sizer = value.as_iterable().and(value.as_sizer());
    sizer.map_or(0, |it| it.size().unsigned_abs())
}

/// How a function's work grows with its arguments.
#[derive(Clone, Copy, Debug)]
pub enum Cost {
    /// It takes one step, or charges for itself.
    Constant,
    /// It counts the characters of a string, and knows the length of anything else.
    Length,
    /// It copies its arguments, or goes through a string once.
    Copy,
    /// It goes through all of its arguments once.
    Linear,
    /// It does so several times, or writes more than it reads.
    Repeated,
    /// It compares each part of its first argument with the second, or else with the first itself.
    Pairs,
    /// It writes its last string once for each item of a list.
    Join,
    /// It makes an item of each occurrence of its second string in the first, or puts the third there.
    Occurrences,
}

impl Cost {
    pub fn charge(self, arguments: &[CowVal<'_, '_>]) -> Charged {
        let Some((first, rest)) = arguments.split_first() else { return Ok(()) };
        let depth = match self {
            Self::Constant => return Ok(()),
            Self::Length => return charge(bytes_of(&**first) / BYTES_PER_STEP),
            Self::Copy => Depth::Copy,
            _ => Depth::Whole,
        };
        let (of_first, mut of_rest) = (charge_for(&**first, depth)?, 0);
        for argument in rest {
            of_rest += charge_for(&**argument, depth)?;
        }
        let text = |index: usize| arguments.get(index)?.downcast_ref::<CelString>();
        charge(match (self, text(0)) {
            (Self::Repeated, _) => 8 * (of_first + of_rest),
            (Self::Pairs, Some(_)) => of_first * of_rest,
            (Self::Pairs, None) => {
                let compared = if rest.is_empty() { of_first } else { of_rest };
                items_of(&**first).saturating_mul(compared) / STEPS_PER_ITEM
            }
            (Self::Join, _) => items_of(&**first).saturating_mul(of_rest + 1),
            (Self::Occurrences, Some(whole)) => {
                let count = text(1).map_or(0, |part| whole.matches(part.inner()).count()) as u64;
                let each = text(2).map_or(STEPS_PER_ITEM, |it| 1 + bytes_of(it) / BYTES_PER_STEP);
                count.saturating_mul(each)
            }
            _ => 0,
        })
    }
}
