//! Splits PTX into words, numbers, strings and punctuation.

/// The error says what was wrong, and its reader adds the line.
pub(crate) type Parsed<T = ()> = Result<T, String>;

/// Where a token starts. Lines count from 1.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    offset: usize,
    pub(crate) line: u32,
}

impl Position {
    pub(super) const START: Self = Self { offset: 0, line: 1 };
}

#[derive(Clone, Copy)]
pub(crate) enum Literal {
    Integer(u64),
    Single(u32),
    Double(f64),
}

impl Literal {
    /// Its bits as an operand of `bits` bits. Only a float's bits depend on the width.
    pub(crate) fn bits(self, is_float: bool, bits: u32) -> u64 {
        let value = match self {
            Self::Integer(value) if is_float && bits >= 32 => value as i64 as f64,
            Self::Integer(value) => return value,
            Self::Single(single) if is_float && bits == 64 => f32::from_bits(single).into(),
            Self::Single(single) => return single.into(),
            Self::Double(value) => value,
        };
        match bits {
            64 => value.to_bits(),
            _ => (value as f32).to_bits().into(),
        }
    }
}

pub(crate) struct Tokens<'a> {
    text: &'a str,
    /// The token that comes next, which is empty at the end of the text.
    token: &'a str,
    position: Position,
}

impl<'a> Tokens<'a> {
    pub(crate) fn new(text: &'a str, position: Position) -> Self {
        let mut tokens = Self {
            text,
            token: "",
            position,
        };
        tokens.take();
        tokens
    }

    pub(crate) fn position(&self) -> Position {
        self.position
    }

    pub(crate) fn peek(&self) -> &'a str {
        self.token
    }

    pub(crate) fn take(&mut self) -> &'a str {
        let taken = self.token;
        let mut rest = &self.text[self.position.offset + taken.len()..];
        loop {
            let blank = match rest.as_bytes() {
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => rest[2..].find("*/").map_or(rest.len(), |end| end + 4),
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                _ => break,
            };
            let breaks = rest.bytes().take(blank).filter(|&byte| byte == b'\n');
            self.position.line += breaks.count() as u32;
            rest = &rest[blank..];
        }
        self.position.offset = self.text.len() - rest.len();
        self.token = &rest[..token_len(rest)];
        taken
    }

    /// Takes the next token if it is `token`.
    pub(crate) fn eat(&mut self, token: &str) -> bool {
        let is_next = self.token == token;
        if is_next {
            self.take();
        }
        is_next
    }

    pub(crate) fn expect(&mut self, token: &str) -> Parsed {
        match self.eat(token) {
            true => Ok(()),
            false => Err(self.unexpected()),
        }
    }

    pub(crate) fn unexpected(&self) -> String {
        match self.token {
            "" => "the text ends too early".to_owned(),
            token => format!("`{token}` is not expected here"),
        }
    }

    pub(crate) fn at_name(&self) -> bool {
        let starts_name = |first: char| first.is_ascii_alphabetic() || "_$%".contains(first);
        self.token.starts_with(starts_name)
    }

    pub(crate) fn name(&mut self) -> Parsed<&'a str> {
        match self.at_name() {
            true => Ok(self.take()),
            false => Err(self.unexpected()),
        }
    }

    pub(crate) fn literal(&mut self) -> Parsed<Literal> {
        let is_negative = self.eat("-");
        let literal = literal(self.token).ok_or_else(|| self.unexpected())?;
        self.take();
        Ok(match literal {
            _ if !is_negative => literal,
            Literal::Integer(value) => Literal::Integer(value.wrapping_neg()),
            Literal::Single(bits) => Literal::Single(bits ^ 1 << 31),
            Literal::Double(value) => Literal::Double(-value),
        })
    }

    pub(crate) fn integer(&mut self) -> Parsed<u64> {
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => Err("an integer is expected here".to_owned()),
        }
    }

    /// The sum of the terms such as `+ 8` that follow a name.
    pub(crate) fn offset(&mut self) -> Parsed<u64> {
        let mut sum = 0u64;
        while self.eat("+") || self.token == "-" {
            sum = sum.wrapping_add(self.integer()?);
        }
        Ok(sum)
    }

    /// Reads items with commas between them.
    pub(crate) fn separated<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// As [`separated`](Self::separated), for a list that `close` ends and that may be empty.
    pub(crate) fn list<T>(
        &mut self,
        close: &str,
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        if self.eat(close) {
            return Ok(Vec::new());
        }
        let items = self.separated(item)?;
        self.expect(close).map(|()| items)
    }

    /// Skips to the end of `close`, and over whatever stands in braces on the way.
    pub(crate) fn skip_past(&mut self, close: &str) -> Parsed {
        let mut depth = 0usize;
        while depth != 0 || !self.eat(close) {
            match self.token {
                "{" => depth += 1,
                "}" if depth != 0 => depth -= 1,
                "}" | "" => return Err(self.unexpected()),
                _ => {}
            }
            self.take();
        }
        Ok(())
    }
}

fn token_len(text: &str) -> usize {
    let bytes = text.as_bytes();
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%');
    let Some(&first) = bytes.first() else {
        return 0;
    };
    if first != b'"' && first != b'.' && !in_word(first) {
        return text.ceil_char_boundary(1);
    }
    let is_decimal = first.is_ascii_digit() && !bytes.get(1).is_some_and(|b| b"xXfFdD".contains(b));
    let mut len = 1;
    loop {
        len += match &bytes[len..] {
            [b'"', ..] if first == b'"' => return len + 1,
            [b'\\', _, ..] if first == b'"' => 2,
            [_, ..] if first == b'"' => 1,
            [b'e' | b'E', b'+' | b'-', ..] if is_decimal => 2,
            [b':', b':', ..] => 2,
            // An opcode keeps its modifiers, but `.reg.b32` is two directives.
            [b'.', ..] if first != b'.' => 1,
            [byte, ..] if in_word(*byte) => 1,
            _ => return len,
        };
    }
}

fn literal(token: &str) -> Option<Literal> {
    if !token.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let token = token.strip_suffix('U').unwrap_or(token);
    let digits = |start: usize, radix| u64::from_str_radix(&token[start..], radix).ok();
    Some(match token.as_bytes() {
        [b'0', b'f' | b'F', ..] => Literal::Single(digits(2, 16)?.try_into().ok()?),
        [b'0', b'd' | b'D', ..] => Literal::Double(f64::from_bits(digits(2, 16)?)),
        [b'0', b'x' | b'X', ..] => Literal::Integer(digits(2, 16)?),
        [b'0', b'b' | b'B', ..] => Literal::Integer(digits(2, 2)?),
        _ if token.contains(['.', 'e', 'E']) => Literal::Double(token.parse().ok()?),
        [b'0', ..] => Literal::Integer(digits(0, 8)?),
        _ => Literal::Integer(digits(0, 10)?),
    })
}
