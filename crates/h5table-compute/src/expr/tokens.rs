//! Turns text into SQL tokens, accepting Python's spellings too.

use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace, Word};

/// The most operators and keywords in one text. Constants and names are not counted.
const MAX_OPERATORS: usize = 10_000;

/// Words that are never column names unless quoted. All of SQL's other keywords are.
pub(super) const RESERVED: &[&str] = &[
    "and", "as", "between", "case", "false", "ilike", "in", "is", "like", "not", "null", "or",
    "true",
];

/// Words that make a constant of the text after them, as in `date '2024-03-01'`.
const TYPED: &[&str] = &["date", "time", "timestamp", "interval", "decimal", "float"];

/// Starts the name of the made-up function that stands for a typed constant.
pub(super) const TYPED_PREFIX: char = '\'';

#[derive(Debug)]
pub(super) struct ExpressionDialect;

impl Dialect for ExpressionDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_in_empty_list(&self) -> bool {
        true
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    // Otherwise the parser retries each failed keyword as a name, which takes exponential time.
    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        true
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let product = self.prec_value(Precedence::MulDivModOp);
        match parser.peek_token_ref().token {
            Token::Caret => Some(Ok(product + 1)),
            Token::Spaceship => Some(Ok(product)),
            _ => None,
        }
    }
}

fn make_identifier(text: impl Into<String>) -> Token {
    Token::Word(Word { value: text.into(), quote_style: None, keyword: Keyword::NoKeyword })
}

fn get_unquoted_word(token: &Token) -> Option<String> {
    match token {
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
        _ => None,
    }
}

/// Splits `text`, and rewrites what SQL spells differently.
pub(super) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, String> {
    let mut tokens = Tokenizer::new(&ExpressionDialect, text)
        .tokenize_with_location()
        .map_err(|error| error.to_string())?;
    // `a--1` would silently mean `a`.
    let is_comment =
        |token: &Token| matches!(token, Token::Whitespace(Whitespace::SingleLineComment { .. }));
    if tokens.iter().any(|token| is_comment(&token.token)) {
        return Err("`--` is not an operator; write `- -`".into());
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let has = |keyword: &str| {
        tokens.iter().any(|token| get_unquoted_word(&token.token).as_deref() == Some(keyword))
    };
    let mut keywords = RESERVED.to_vec();
    for (opener, words) in [
        ("case", &["when", "then", "else", "end"][..]),
        ("extract", &["from"]),
        ("distinct", &["from"]),
    ] {
        if has(opener) {
            keywords.extend(words);
        }
    }

    let mut output: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut position = 0;
    while position < tokens.len() {
        let ahead =
            |count: usize| tokens.get(position + count).map_or(&Token::EOF, |next| &next.token);
        let previous = output.last().map_or(&Token::EOF, |last| &last.token);
        let (used, replacement) =
            rewrite_tokens(previous, [ahead(0), ahead(1), ahead(2)], &keywords);
        let span = tokens[position].span;
        output.extend(replacement.into_iter().map(|token| TokenWithSpan::new(token, span)));
        position += used;
    }

    // A chain of operators becomes a tree as deep as the chain is long.
    let operators = output.windows(2).filter(|pair| match &pair[1].token {
        Token::Word(word) => !matches!(word.keyword, Keyword::NoKeyword | Keyword::NULL),
        Token::Minus => pair[0].token != Token::Comma,
        Token::Comma | Token::LParen | Token::RParen => false,
        Token::Number(..) | Token::SingleQuotedString(_) | Token::HexStringLiteral(_) => false,
        _ => true,
    });
    if operators.count() > MAX_OPERATORS {
        return Err(format!("it has more than {MAX_OPERATORS} operators"));
    }
    Ok(output)
}

/// How many of the `next` tokens to replace, and with what.
fn rewrite_tokens(previous: &Token, next: [&Token; 3], keywords: &[&str]) -> (usize, Vec<Token>) {
    let typed = |type_name: &str, text: String| {
        let function = make_identifier(format!("{TYPED_PREFIX}{type_name}"));
        vec![function, Token::LParen, Token::SingleQuotedString(text), Token::RParen]
    };
    let keyword = Token::make_keyword;
    let Some(word) = get_unquoted_word(next[0]) else {
        return match next {
            [Token::Mul, Token::Mul, _] => (2, vec![Token::Caret]),
            // The parser knows `//` only in other dialects, so it travels as `<=>`.
            [Token::Div, Token::Div, _] => (2, vec![Token::Spaceship]),
            [Token::Spaceship, ..] => (1, vec![Token::LtEq, Token::Gt]),
            [Token::DoubleEq, ..] => (1, vec![Token::Eq]),
            [Token::Ampersand | Token::Overlap, ..] => (1, vec![keyword("AND")]),
            [Token::Pipe, ..] => (1, vec![keyword("OR")]),
            [Token::Tilde | Token::ExclamationMark, ..] => (1, vec![keyword("NOT")]),
            [Token::DoubleTilde, ..] => (1, vec![keyword("NOT"), keyword("NOT")]),
            [Token::LBracket, ..] => (1, vec![Token::LParen]),
            [Token::RBracket, ..] => (1, vec![Token::RParen]),
            [Token::Comma, Token::RParen | Token::RBracket, _] => (1, Vec::new()),
            [other, ..] => (1, vec![other.clone()]),
        };
    };
    let before = get_unquoted_word(previous);
    let unit = get_unquoted_word(next[2]).filter(|unit| !keywords.contains(&unit.as_str()));
    match (word.as_str(), next[1], unit) {
        ("interval", Token::Number(count, _) | Token::SingleQuotedString(count), Some(unit)) => {
            (3, typed("interval", format!("{count} {unit}")))
        }
        (type_name, Token::SingleQuotedString(text), _) if TYPED.contains(&type_name) => {
            (2, typed(type_name, text.clone()))
        }
        ("b", Token::SingleQuotedString(text), _) => (2, typed("bytes", text.clone())),
        ("none", ..) if matches!(before.as_deref(), Some("is" | "not")) => {
            (1, vec![keyword("NULL")])
        }
        (_, from, _)
            if keywords.contains(&"from")
                && *previous == Token::LParen
                && get_unquoted_word(from).as_deref() == Some("from") =>
        {
            (1, vec![next[0].clone()])
        }
        ("cast" | "extract", Token::LParen, _) => (1, vec![next[0].clone()]),
        ("distinct", ..) if matches!(before.as_deref(), Some("is" | "not")) => {
            (1, vec![next[0].clone()])
        }
        _ if keywords.contains(&word.as_str()) && *previous != Token::Period => {
            (1, vec![next[0].clone()])
        }
        _ => (1, vec![make_identifier(next[0].to_string())]),
    }
}
