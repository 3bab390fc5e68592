// SPDX-License-Identifier: GPL-2.0

//! Editing the text of `trace_clock`, such as `local [counter] mono\n`, in place.

/// # Invariants
///
/// The first `length` bytes of `buffer` are the text, without its newline.
pub(super) struct Menu<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Menu<'a> {
    /// `None` unless the first `length` bytes are a line, with at least `room` bytes after it.
    pub(super) fn new(buffer: &'a mut [u8], length: usize, room: usize) -> Option<Self> {
        let length = buffer.get(..length)?.strip_suffix(b"\n")?.len();
        (buffer.len() - length > room).then_some(Self { buffer, length })
    }

    /// Removes the brackets if they are around `name`, and returns whether they were.
    pub(super) fn deselect(&mut self, name: &[u8]) -> bool {
        let text = &mut self.buffer[..self.length];
        let bracketed =
            |word: &[u8]| word.strip_prefix(b"[").and_then(|w| w.strip_suffix(b"]")) == Some(name);
        let Some(open) = text.windows(name.len() + 2).position(bracketed) else {
            return false;
        };
        text[open + name.len() + 1..].rotate_left(1);
        text[open..].rotate_left(1);
        self.length -= 2;
        true
    }

    /// Adds a name at the end, if it fits.
    pub(super) fn add(&mut self, name: &[u8], selected: bool) {
        let parts: [&[u8]; 3] = if selected {
            [b" [", name, b"]"]
        } else {
            [b" ", name, b""]
        };
        if self.length + name.len() + " []\n".len() <= self.buffer.len() {
            for part in parts {
                self.buffer[self.length..][..part.len()].copy_from_slice(part);
                self.length += part.len();
            }
        }
    }

    /// Ends the line, and returns its length.
    pub(super) fn finish(self) -> usize {
        self.buffer[self.length] = b'\n';
        self.length + 1
    }
}

#[cfg(CONFIG_KUNIT = "y")]
#[kernel::macros::kunit_tests(pmuclock_menu)]
mod tests {
    use super::Menu;

    /// Whether `before` becomes `after`, in a buffer of `size` bytes.
    fn edits(before: &[u8], size: usize, after: &[u8]) -> bool {
        let mut buffer = [0; 64];
        buffer[..before.len()].copy_from_slice(before);
        let length =
            Menu::new(&mut buffer[..size], before.len(), 5).map_or(before.len(), |mut menu| {
                let selected = menu.deselect(b"counter");
                menu.add(b"ours", selected);
                menu.finish()
            });
        buffer[..length] == *after
    }

    #[test]
    fn moves_the_brackets_from_the_carrier() {
        assert!(edits(
            b"local [counter] mono\n",
            64,
            b"local counter mono [ours]\n"
        ));
        assert!(edits(b"[counter]\n", 64, b"counter [ours]\n"));
    }

    #[test]
    fn leaves_the_brackets_of_another_clock() {
        assert!(edits(b"[local] counter\n", 64, b"[local] counter ours\n"));
        assert!(edits(b"[counter2]\n", 64, b"[counter2] ours\n"));
    }

    #[test]
    fn leaves_what_it_cannot_edit() {
        assert!(edits(b"[counter]\n", 14, b"[counter]\n"));
        assert!(edits(b"[counter]", 64, b"[counter]"));
        assert!(edits(b"", 64, b""));
    }
}
