//! Limits how deeply a review's JSON may nest. The parser skips deep values without recursion, so the limit is there to
//! bound work, not to protect the stack.

/// The API server stores objects nested up to 10,000 deep, and a review adds a few levels. With a lower limit, a deep
/// object could make the call fail, and a webhook that fails open would then admit it unchecked.
pub const MAX_DEPTH: usize = 10_010;

pub fn is_too_deep(json: &[u8]) -> bool {
    // The depth cannot exceed the number of opening brackets. Counting them is much faster than tracking the depth, and
    // is enough for any ordinary body. `byte | 0x20` matches both `[` and `{`.
    let brackets = |chunk: &[u8]| {
        usize::from(chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).fold(0, u8::wrapping_add))
    };
    if json.len() <= MAX_DEPTH || json.chunks(128).map(brackets).sum::<usize>() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().any(|byte| {
        match (std::mem::take(&mut escaped), in_string, byte) {
            (false, true, b'\\') => escaped = true,
            (false, _, b'"') => in_string = !in_string,
            (_, false, b'{' | b'[') => depth += 1,
            (_, false, b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}
