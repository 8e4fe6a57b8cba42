//! The Python literals that an `.npy` header is written in. Nothing is evaluated.

/// Deeper than any header that NumPy writes for a plain array, and shallow enough for any stack.
const MAX_DEPTH: usize = 32;

#[derive(Debug, PartialEq)]
pub(super) enum Literal {
    Bool(bool),
    Integer(i128),
    Text(String),
    Tuple(Vec<Literal>),
    Dictionary(Vec<(Literal, Literal)>),
    /// Its items are checked and dropped, since only arrays of records have lists.
    List,
    None,
}

/// Parses one literal, which only spaces and comments may surround.
pub(super) fn parse(text: &str) -> Result<Literal, String> {
    let mut parser = Parser { rest: text };
    let literal = parser.literal(0)?;
    parser.skip_spaces();
    match parser.rest.is_empty() {
        true => Ok(literal),
        false => Err(parser.unexpected()),
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn literal(&mut self, depth: usize) -> Result<Literal, String> {
        if depth > MAX_DEPTH {
            return Err("its brackets are nested too deeply".into());
        }
        let item = |parser: &mut Self| parser.literal(depth + 1);
        if self.eat("{") {
            let member = |parser: &mut Self| {
                let key = item(parser)?;
                parser.expect(":")?;
                Ok((key, item(parser)?))
            };
            Ok(Literal::Dictionary(self.items("}", member)?.0))
        } else if self.eat("[") {
            self.items("]", item).map(|_| Literal::List)
        } else if self.eat("(") {
            let (mut items, has_comma) = self.items(")", item)?;
            match items.len() == 1 && !has_comma {
                true => Ok(items.remove(0)),
                false => Ok(Literal::Tuple(items)),
            }
        } else if self.at_string() {
            // Python joins strings that follow each other.
            let mut text = String::new();
            while self.at_string() {
                self.string(&mut text)?;
            }
            Ok(Literal::Text(text))
        } else {
            self.word()
        }
    }

    /// The items up to `close`, and whether a comma follows the last.
    fn items<T>(
        &mut self,
        close: &str,
        item: impl Fn(&mut Self) -> Result<T, String>,
    ) -> Result<(Vec<T>, bool), String> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                return self.expect(close).map(|()| (items, false));
            }
        }
        Ok((items, true))
    }

    /// A constant, or an integer with its sign.
    fn word(&mut self) -> Result<Literal, String> {
        let is_negative = !self.eat("+") && self.eat("-");
        self.skip_spaces();
        let after = self
            .rest
            .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let literal = match &self.rest[..self.rest.len() - after.len()] {
            "True" => Literal::Bool(true),
            "False" => Literal::Bool(false),
            "None" => Literal::None,
            digits => {
                let value = integer(digits).ok_or_else(|| self.unexpected())?;
                Literal::Integer(if is_negative { -value } else { value })
            }
        };
        self.rest = after;
        // Python 2 wrote `(2L, 3L)`, and NumPy allows a space before the letter.
        self.eat("L");
        Ok(literal)
    }

    fn at_string(&mut self) -> bool {
        self.skip_spaces();
        self.after_prefix().starts_with(['\'', '"'])
    }

    fn after_prefix(&self) -> &'a str {
        let prefixes = ['u', 'U', 'r', 'R', 'b', 'B'];
        self.rest.strip_prefix(prefixes).unwrap_or(self.rest)
    }

    fn string(&mut self, text: &mut String) -> Result<(), String> {
        let is_raw = self.rest.starts_with(['r', 'R']);
        let quoted = self.after_prefix();
        let is_triple = quoted.starts_with("'''") || quoted.starts_with("\"\"\"");
        let quote;
        (quote, self.rest) = quoted.split_at(if is_triple { 3 } else { 1 });
        while !self.rest.starts_with(quote) {
            match self.next_char()? {
                '\\' if !is_raw => text.extend(self.escape()?),
                other => text.push(other),
            }
        }
        self.rest = &self.rest[quote.len()..];
        Ok(())
    }

    /// The character that a backslash and what follows it stand for.
    fn escape(&mut self) -> Result<Option<char>, String> {
        let is_octal = |c: &u8| matches!(c, b'0'..=b'7');
        let (radix, digits) = match self.rest.bytes().take(3).take_while(is_octal).count() {
            0 => match self.next_char()? {
                '\n' => return Ok(None),
                'x' => (16, 2),
                'u' => (16, 4),
                'U' => (16, 8),
                quoted @ ('\\' | '\'' | '"') => return Ok(Some(quoted)),
                // No key or type that is read has a control character, so which one does not matter.
                _ => return Ok(Some(char::REPLACEMENT_CHARACTER)),
            },
            digits => (8, digits),
        };
        let code = self
            .rest
            .get(..digits)
            .and_then(|code| u32::from_str_radix(code, radix).ok());
        let code = code.ok_or_else(|| self.unexpected())?;
        self.rest = &self.rest[digits..];
        Ok(char::from_u32(code).or(Some(char::REPLACEMENT_CHARACTER)))
    }

    fn next_char(&mut self) -> Result<char, String> {
        let next = self.rest.chars().next().ok_or_else(|| self.unexpected())?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    /// Also skips comments, the backslash that joins lines, and the zeros that some writers pad with.
    fn skip_spaces(&mut self) {
        loop {
            self.rest = self
                .rest
                .trim_start_matches(|c: char| c.is_whitespace() || c == '\0');
            if self.rest.starts_with('#') {
                self.rest = self.rest.trim_start_matches(|c| c != '\n' && c != '\r');
            } else if self.rest.starts_with("\\\n") || self.rest.starts_with("\\\r") {
                self.rest = &self.rest[1..];
            } else {
                return;
            }
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.skip_spaces();
        let after = self.rest.strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        self.eat(token)
            .then_some(())
            .ok_or_else(|| self.unexpected())
    }

    fn unexpected(&self) -> String {
        match self.rest.trim_end() {
            "" => "it ends too early".into(),
            rest => format!("`{rest:.20}` is unexpected"),
        }
    }
}

fn integer(word: &str) -> Option<i128> {
    let word = word.strip_suffix('L').unwrap_or(word);
    let word = word.replace('_', "").to_ascii_lowercase();
    let (radix, digits) = match word.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (10, &word[..]),
    };
    i128::from_str_radix(digits, radix).ok()
}
