//! Shuffles, votes and the other instructions at which threads of a warp wait for each other.
//!
//! The threads need not be at the same instruction, only at ones of the same kind and mask.

use std::cell::Cell;

use super::warp::{Executor, Path, State};
use crate::ViolationKind;
use crate::kernel::interpreter::code::{
    Action, Code, Collective, Exchange, Lanes, Shuffle, WARP_SIZE, each_lane, lanes_of, lanes_where,
};

/// What a shuffle reads from a thread that does not take part, which a GPU leaves undefined.
const POISON: u64 = 0xA5A5_A5A5;

fn collective_at<'c>(code: &'c Code, path: &Path) -> &'c Collective {
    match &code.instructions[path.next].action {
        Action::Collective(collective) => collective,
        _ => unreachable!("the path waits at a collective"),
    }
}

impl Shuffle {
    /// The lane that `lane` reads, unless that lies outside its segment of the warp.
    #[inline]
    fn source(self, lane: usize, operand: u64, bounds: u64) -> Option<usize> {
        let operand = operand as usize % WARP_SIZE;
        let segment = (bounds >> 8) as usize % WARP_SIZE;
        let limit = lane & segment | (bounds as usize % WARP_SIZE) & !segment;
        let source = match self {
            Self::Up => return lane.checked_sub(operand).filter(|&source| source >= limit),
            Self::Down => lane + operand,
            Self::Butterfly => lane ^ operand,
            Self::Index => lane & segment | operand & !segment,
        };
        (source <= limit).then_some(source)
    }
}

/// What the threads that have arrived bring along.
struct Offers {
    present: u32,
    values: [u64; WARP_SIZE],
}

impl Offers {
    const NONE: Self = Self {
        present: 0,
        values: [POISON; WARP_SIZE],
    };

    fn add(&mut self, code: &Code, path: &Path) {
        let offered = path.frame.lanes(code, collective_at(code, path).inputs[0]);
        self.present |= path.mask;
        each_lane(path.mask, |lane| self.values[lane] = offered[lane].get());
    }

    /// Gives each thread of a path its results, and lets it go on.
    fn deliver(&self, code: &Code, path: &mut Path) {
        let collective = collective_at(code, path);
        let [_, operand, bounds] = collective.inputs.map(|input| path.frame.lanes(code, input));
        let [value, predicate] = collective
            .results
            .map(|result| path.frame.lanes(code, result));
        if let Exchange::Shuffle(direction) = collective.exchange {
            each_lane(path.mask, |lane| {
                let source = direction.source(lane, operand[lane].get(), bounds[lane].get());
                value[lane].set(self.values[source.unwrap_or(lane)]);
                predicate[lane].set(source.is_some().into());
            });
            return path.resume();
        }
        let members = path.frame.lanes(code, collective.members);
        // Most results are the same for all members, and are computed once.
        let mut latest = None;
        for lane in lanes_of(path.mask) {
            let group = members[lane].get() as u32 & self.present;
            let result = match collective.exchange {
                Exchange::Nothing => break,
                Exchange::MatchAny(t) => {
                    let own = self.values[lane];
                    (
                        self.lanes_where(group, |other| (other ^ own) & t.mask() == 0)
                            .into(),
                        false,
                    )
                }
                exchange => match latest {
                    Some((known, result)) if known == group => result,
                    _ => latest.insert((group, self.combine(exchange, group))).1,
                },
            };
            value[lane].set(result.0);
            predicate[lane].set(result.1.into());
        }
        path.resume();
    }

    fn lanes_where(&self, group: u32, wanted: impl Fn(u64) -> bool) -> u32 {
        group & lanes_where(|lane| wanted(self.values[lane]))
    }

    fn combine(&self, exchange: Exchange, group: u32) -> (u64, bool) {
        let ballot = self.lanes_where(group, |value| value & 1 != 0);
        let values = || lanes_of(group).map(|lane| self.values[lane]);
        let reduce = |step: &dyn Fn(u64, u64) -> u64| values().reduce(step).unwrap_or(0);
        let value = match exchange {
            Exchange::All => (ballot == group).into(),
            Exchange::Any => (ballot != 0).into(),
            Exchange::Uniform => (ballot == 0 || ballot == group).into(),
            Exchange::MatchAll(t)
                if (reduce(&|a, b| a | b) ^ reduce(&|a, b| a & b)) & t.mask() == 0 =>
            {
                return (group.into(), true);
            }
            Exchange::MatchAll(_) => 0,
            Exchange::Sum => reduce(&u64::wrapping_add),
            Exchange::Min(t) => reduce(&|a, b| t.min(a, b)),
            Exchange::Max(t) => reduce(&|a, b| t.max(a, b)),
            Exchange::And => reduce(&|a, b| a & b),
            Exchange::Or => reduce(&|a, b| a | b),
            Exchange::Xor => reduce(&|a, b| a ^ b),
            _ => ballot.into(),
        };
        (value, false)
    }
}

/// Splits the lanes of `mask` by the member mask that each names.
fn groups(members: &Lanes, mut mask: u32) -> impl Iterator<Item = (u32, u32)> {
    let named = |cell: &Cell<u64>| cell.get() as u32;
    std::iter::from_fn(move || {
        let group = named(&members[lanes_of(mask).next()?]);
        let lanes = mask & lanes_where(|lane| named(&members[lane]) == group);
        mask &= !lanes;
        Some((group, lanes))
    })
}

impl Executor<'_, '_, '_> {
    pub(super) fn reach_collective(&mut self, mut path: Path, collective: &Collective) {
        let code = self.machine.code;
        let frame = path.frame.clone();
        let members = frame.lanes(code, collective.members);
        let mut awaited = 0;
        for (group, lanes) in groups(members, path.mask) {
            if let Some(lane) = lanes_of(lanes & !group).next() {
                let problem = format!("is not in the mask {group:#010x} that it gives");
                let thread = self.warp.order.first.plus(lane);
                self.machine
                    .report(ViolationKind::DivergentBarrier, thread, &path, problem);
            }
            awaited |= group & self.warp.alive & !path.mask;
        }
        if awaited != 0 {
            // Each group waits as a path of its own, since they may be complete at different times.
            path.state = State::AtCollective;
            for (_, lanes) in groups(members, path.mask) {
                self.warp.paths.push(path.split_off(lanes));
            }
            self.complete_collectives();
            return;
        }
        let now = self.machine.grid.order.tick();
        groups(members, path.mask).for_each(|(group, _)| self.warp.order.meet(group, now));
        let mut offers = Offers::NONE;
        offers.add(code, &path);
        offers.deliver(code, &mut path);
        self.warp.paths.push(path);
    }

    /// Completes each collective whose members have all arrived or ended.
    pub(super) fn complete_collectives(&mut self) {
        let code = self.machine.code;
        let awaited = |path: &Path| {
            let collective =
                (path.state == State::AtCollective).then(|| collective_at(code, path))?;
            Some((
                collective.exchange,
                path.first_value(code, collective.members) as u32,
            ))
        };
        for index in 0..self.warp.paths.len() {
            let Some(key @ (_, group)) = awaited(&self.warp.paths[index]) else {
                continue;
            };
            let mut offers = Offers::NONE;
            for path in self
                .warp
                .paths
                .iter()
                .filter(|path| awaited(path) == Some(key))
            {
                offers.add(code, path);
            }
            if group & self.warp.alive & !offers.present == 0 {
                self.warp.order.meet(group, self.machine.grid.order.tick());
                for path in self
                    .warp
                    .paths
                    .iter_mut()
                    .filter(|path| awaited(path) == Some(key))
                {
                    offers.deliver(code, path);
                }
            }
        }
    }
}
