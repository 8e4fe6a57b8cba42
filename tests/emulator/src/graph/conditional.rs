//! Conditional nodes. A body's nodes run one after another, as a single piece of work.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::c_uint;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use cuda_sys::{
    CU_GRAPH_COND_ASSIGN_DEFAULT, CUDA_CONDITIONAL_NODE_PARAMS, CUcontext, CUgraph,
    CUgraphConditionalNodeType as Form, CUgraphNodeType as Kind, Version,
};

use super::definition::{Action, Content, Graph};
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};
use crate::{Fault, Launch, ViolationKind};

pub(crate) struct Condition {
    handle: u64,
    value: Cell<u32>,
    /// What each launch starts with.
    default: Option<u32>,
}

#[derive(Default)]
struct Conditions(HashMap<u64, Weak<Condition>>);

#[derive(Clone)]
pub(crate) struct Conditional {
    condition: Rc<Condition>,
    form: Form,
    /// Boxed, because the caller gets a pointer to them.
    pub(super) bodies: Box<[CUgraph]>,
}

type Steps = Vec<Arc<dyn Work>>;

struct Branching {
    condition: Rc<Condition>,
    form: Form,
    bodies: Vec<Steps>,
}

/// How far a run has come.
#[derive(Default)]
struct Position {
    body: Option<usize>,
    step: usize,
    scratch: Option<Box<dyn Any>>,
}

impl Branching {
    fn resume(&self, position: &mut Position, run: &mut Run<'_>) -> Answer<Progress> {
        loop {
            let value = self.condition.value.get() as usize;
            let chosen = if self.form == Form::CU_GRAPH_COND_TYPE_SWITCH {
                value
            } else {
                (value == 0).into()
            };
            let Some(body) = self.bodies.get(*position.body.get_or_insert(chosen)) else {
                return Ok(Progress::Done);
            };
            while let Some(work) = body.get(position.step) {
                let scratch = &mut position.scratch;
                if let Progress::Blocked = work.run(&mut Run {
                    state: run.state,
                    scratch,
                    ..*run
                })? {
                    return Ok(Progress::Blocked);
                }
                (position.step, position.scratch) = (position.step + 1, None);
            }
            if self.form != Form::CU_GRAPH_COND_TYPE_WHILE {
                return Ok(Progress::Done);
            }
            *position = Position::default();
        }
    }
}

impl Work for Branching {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let earlier = run
            .scratch
            .take()
            .and_then(|position| position.downcast().ok());
        let mut position: Box<Position> = earlier.unwrap_or_default();
        let progress = self.resume(&mut position, run);
        *run.scratch = Some(position);
        progress
    }
}

pub(super) struct Defaults(Vec<Rc<Condition>>);

impl Work for Defaults {
    fn run(&self, _: &mut Run<'_>) -> Answer<Progress> {
        for condition in &self.0 {
            condition
                .value
                .set(condition.default.unwrap_or(condition.value.get()));
        }
        Ok(Progress::Done)
    }
}

impl Graph {
    pub(super) fn condition_defaults(&self) -> Defaults {
        Defaults(self.conditions.clone())
    }
}

impl State {
    /// Turns conditional nodes into work, with their bodies as they are now.
    pub(super) fn freeze_conditionals(&mut self, graph: &mut Graph) -> Answer {
        let mut unused: Vec<_> = graph
            .conditions
            .iter()
            .map(|condition| condition.handle)
            .collect();
        for node in graph.nodes.values_mut() {
            if let Action::Conditional(Conditional {
                condition,
                form,
                bodies,
            }) = node.content.action.clone()
            {
                unused.retain(|&handle| handle != condition.handle);
                let bodies = bodies
                    .into_iter()
                    .map(|body| steps(self.graph(body)?))
                    .collect::<Answer<_>>()?;
                node.content.action = Action::Work(vec![Arc::new(Branching {
                    condition,
                    form,
                    bodies,
                })]);
            }
        }
        ensure(unused.is_empty(), INVALID_VALUE)
    }
}

fn steps(body: &Graph) -> Answer<Steps> {
    let allowed = [
        Kind::CU_GRAPH_NODE_TYPE_KERNEL,
        Kind::CU_GRAPH_NODE_TYPE_MEMCPY,
        Kind::CU_GRAPH_NODE_TYPE_MEMSET,
        Kind::CU_GRAPH_NODE_TYPE_EMPTY,
    ];
    let mut all = Steps::new();
    for handle in body.in_order()? {
        let content = &body.nodes[&handle].content;
        match &content.action {
            Action::Work(work) if allowed.contains(&content.kind) => {
                all.extend(work.iter().cloned())
            }
            Action::Child(child) => all.extend(steps(child)?),
            _ => return Err(NOT_SUPPORTED),
        }
    }
    Ok(all)
}

/// # Conditional graph nodes
impl Launch<'_, '_> {
    /// Sets a graph's condition, as `cudaGraphSetConditional` does on a device.
    pub fn set_conditional(&mut self, handle: u64, value: u32) -> Result<(), Fault> {
        let state = &mut *self.run.state;
        let Some(condition) = state
            .area::<Conditions>()
            .0
            .get(&handle)
            .and_then(Weak::upgrade)
        else {
            state.violation(
                ViolationKind::InvalidHandle,
                format!("{handle:#x} is not a live condition"),
            );
            return Err(Fault::TRAP);
        };
        condition.value.set(value);
        Ok(())
    }
}

impl Call {
    pub(crate) unsafe fn cu_graph_conditional_handle_create(
        &mut self,
        output: *mut u64,
        graph: CUgraph,
        context: CUcontext,
        default: c_uint,
        flags: c_uint,
    ) -> Answer {
        self.context(context)?;
        ensure(flags <= CU_GRAPH_COND_ASSIGN_DEFAULT, INVALID_VALUE)?;
        let handle = self.objects.new_handle() as u64;
        let condition = Rc::new(Condition {
            handle,
            value: Cell::new(0),
            default: (flags != 0).then_some(default),
        });
        self.area::<Conditions>()
            .0
            .insert(handle, Rc::downgrade(&condition));
        self.graph(graph)?.conditions.push(condition);
        // SAFETY: the API's contract.
        unsafe { put(output, handle) }
    }

    pub(super) fn conditional_content(
        &mut self,
        graph: CUgraph,
        parameters: &mut CUDA_CONDITIONAL_NODE_PARAMS,
    ) -> Answer<Content> {
        let (form, count) = (parameters.type_, parameters.size);
        let has_more_forms = self.settings.version >= Version::new(12, 8);
        let is_known = match form {
            Form::CU_GRAPH_COND_TYPE_IF => count == 1 || (count == 2 && has_more_forms),
            Form::CU_GRAPH_COND_TYPE_WHILE => count == 1,
            Form::CU_GRAPH_COND_TYPE_SWITCH => count >= 1 && has_more_forms,
            _ => false,
        };
        let owner = self.graph(graph)?;
        let is_taken = owner.nodes.values().any(|node| {
            matches!(&node.content.action, Action::Conditional(other) if other.condition.handle == parameters.handle)
        });
        ensure(is_known && !is_taken, INVALID_VALUE)?;
        let condition = owner
            .conditions
            .iter()
            .find(|condition| condition.handle == parameters.handle);
        let condition = condition.ok_or(INVALID_VALUE)?.clone();
        let mut bodies: Box<[_]> = (0..count)
            .map(|_| self.new_graph())
            .collect::<Answer<_>>()?;
        parameters.phGraph_out = bodies.as_mut_ptr();
        let action = Action::Conditional(Conditional {
            condition,
            form,
            bodies,
        });
        Ok(Content::new(Kind::CU_GRAPH_NODE_TYPE_CONDITIONAL, action))
    }
}
