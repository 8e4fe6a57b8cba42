//! Reads `forms.txt`, and writes the kernels that run its forms.

use std::fmt::Write;

use super::inputs;

pub(super) const THREADS: usize = 128;

/// How far an approximate result may lie from the recorded one. Either bound suffices.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    pub(super) steps: u64,
    pub(super) distance: f64,
}

/// A few instructions, with placeholders for their inputs and results.
pub(super) struct Form {
    pub(super) text: String,
    pub(super) tolerance: Option<Tolerance>,
}

pub(super) fn all() -> Vec<Form> {
    let lines = include_str!("forms.txt").lines();
    let patterns = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let forms = patterns.flat_map(|line| {
        let (pattern, bounds) = line.split_once(" ~ ").unwrap_or((line, ""));
        let tolerance = bounds.split_once(' ').map(|(steps, distance)| Tolerance {
            steps: steps.parse().expect("a number of steps"),
            distance: distance.parse().expect("a distance"),
        });
        let texts = combinations(pattern).into_iter();
        texts.map(move |text| Form { text, tolerance })
    });
    forms.collect()
}

fn combinations(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('<') else {
        return vec![pattern.to_owned()];
    };
    let (choices, after) = rest.split_once('>').expect("a `<` is closed");
    let (name, choices) = choices.split_once(':').unwrap_or(("", choices));
    let each = choices.split(',').flat_map(|choice| {
        let mut after = after.to_owned();
        for mark in ['.', '?', '=', '%'].iter().filter(|_| !name.is_empty()) {
            after = after.replace(&format!("{mark}{name}"), &format!("{mark}{choice}"));
        }
        combinations(&format!("{before}{choice}{after}"))
    });
    each.collect()
}

/// Splits the text after a `?` or a `=` into the placeholder's kind and the rest.
fn kind_and_rest(text: &str) -> (&str, &str) {
    let end = text.find(|next: char| !next.is_ascii_alphanumeric());
    text.split_at(end.unwrap_or(text.len()))
}

impl Form {
    pub(super) fn inputs(&self) -> Vec<&str> {
        self.placeholders('?')
    }

    pub(super) fn results(&self) -> Vec<&str> {
        self.placeholders('=')
    }

    fn placeholders(&self, mark: char) -> Vec<&str> {
        let parts = self.text.split(mark).skip(1);
        parts.map(|part| kind_and_rest(part).0).collect()
    }

    /// Every result of an approximate form is recorded, so it gets fewer cases where it can.
    pub(super) fn cases(&self) -> usize {
        match (self.tolerance, self.inputs().len()) {
            (Some(_), 1) => 256,
            _ => 1024,
        }
    }
}

/// Replaces the placeholders that start with `mark` by the registers `{prefix}0`, `{prefix}1` and on.
fn with_registers(text: &str, mark: char, prefix: &str) -> String {
    let mut parts = text.split(mark);
    let mut replaced = parts.next().unwrap_or_default().to_owned();
    for (index, part) in parts.enumerate() {
        let _ = write!(replaced, "{prefix}{index}{}", kind_and_rest(part).1);
    }
    replaced
}

/// A module whose kernel `forms` runs forms that have the same inputs, with a case in each thread.
/// Its arguments are the inputs and the results, each a row of `u64`s, and 16 bytes for each thread.
pub(super) fn module(forms: &[&Form]) -> String {
    let row_bytes = 8 * forms[0].cases();
    let mut ptx = format!(
        ".version 8.1
.target sm_90
.address_size 64
.visible .entry forms(.param .u64 inputs, .param .u64 results, .param .u64 room) {{
.shared .align 16 .b8 shared_room[{}];
.local .align 16 .b8 local_room[16];
.reg .pred %p;
.reg .b16 %h;
.reg .b32 %r, %thread, %block;
.reg .b64 %l, %inputs, %results, %global, %shared, %local, %generic;
mov.u32 %thread, %tid.x;
mov.u32 %block, %ctaid.x;
mad.lo.u32 %r, %block, {THREADS}, %thread;
ld.param.u64 %l, [inputs];
mad.wide.u32 %inputs, %r, 8, %l;
ld.param.u64 %l, [results];
mad.wide.u32 %results, %r, 8, %l;
ld.param.u64 %l, [room];
mad.wide.u32 %global, %r, 16, %l;
mov.u64 %l, shared_room;
mad.wide.u32 %shared, %thread, 16, %l;
cvta.shared.u64 %generic, %shared;
mov.u64 %local, local_room;
",
        16 * THREADS
    );
    for (index, kind) in forms[0].inputs().into_iter().enumerate() {
        let place = format!("[%inputs+{}]", index * row_bytes);
        ptx += &match inputs::register_bits(kind) {
            1 => format!(
                ".reg .pred %in{index}; ld.b32 %r, {place}; setp.ne.b32 %in{index}, %r, 0;\n"
            ),
            bits => format!(".reg .b{bits} %in{index}; ld.b{bits} %in{index}, {place};\n"),
        };
    }
    let mut row = 0;
    for form in forms {
        let mut declarations = String::new();
        let mut stores = String::new();
        for (index, kind) in form.results().into_iter().enumerate() {
            let place = format!("[%results+{}]", row * row_bytes);
            row += 1;
            let bits = inputs::register_bits(kind);
            if bits == 1 {
                declarations += &format!(".reg .pred %out{index}; ");
                stores += &format!("selp.b32 %r, 1, 0, %out{index}; st.global.b32 {place}, %r; ");
            } else {
                declarations += &format!(".reg .b{bits} %out{index}; ");
                stores += &format!("st.global.b{bits} {place}, %out{index}; ");
            }
        }
        let body = with_registers(&with_registers(&form.text, '?', "%in"), '=', "%out");
        let _ = writeln!(ptx, "{{ {declarations}{body}; {stores}}}");
    }
    ptx + "ret;\n}\n"
}
