//! The limit on nesting. The parser skips deep values without recursion, so this bounds work, not the stack.

/// The API server stores objects up to 10,000 deep, and a review wraps them. A lower limit would let a deep
/// object fail the call, which a fail-open hook admits.
pub const MAX_DEPTH: usize = 10_010;

pub fn is_too_deep(json: &[u8]) -> bool {
    // Counting brackets is many times faster than following them, and settles it for any ordinary body.
    let brackets = |chunk: &[u8]| {
        usize::from(chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).fold(0, u8::wrapping_add))
    };
    if json.len() <= MAX_DEPTH || json.chunks(128).map(brackets).sum::<usize>() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().any(|byte| {
        match (in_string, byte) {
            _ if escaped => escaped = false,
            (true, b'\\') => escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b'{' | b'[') => depth += 1,
            (false, b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}
