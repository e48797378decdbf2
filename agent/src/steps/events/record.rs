//! The records of an event file: a 64-bit length, its checksum, the payload and its checksum.

const HEADER_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// Longer records hold graphs, images and the like, and are passed over unread.
const MAX_PAYLOAD_BYTES: u64 = 64 * 1024;
/// Protocol buffers end here, so a greater length is damage that happens to have its checksum.
const IMPOSSIBLE_BYTES: u64 = 1 << 31;

const CASTAGNOLI: [u32; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < 256 {
        let (mut crc, mut bit) = (byte as u32, 0);
        while bit < 8 {
            crc = (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
            bit += 1;
        }
        table[byte] = crc;
        byte += 1;
    }
    table
};

/// CRC-32C, masked as TensorFlow does.
pub fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let step = |crc: u32, byte: &u8| CASTAGNOLI[usize::from(crc as u8 ^ byte)] ^ (crc >> 8);
    (!bytes.iter().fold(!0, step)).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn payload_length(header: &[u8]) -> Option<u64> {
    let (length, rest) = header.split_first_chunk::<8>()?;
    let stated = u64::from_le_bytes(*length);
    (stated < IMPOSSIBLE_BYTES && rest.starts_with(&checksum(length))).then_some(stated)
}

/// Whether a file that begins with `head` holds TensorBoard events.
pub fn is_event_file(head: &[u8]) -> bool {
    payload_length(head).is_some()
}

/// Gives whole records. After damage, or a start in mid-file, it finds the next by its checksum.
#[derive(Default)]
pub(super) struct Records {
    unread: Vec<u8>,
    to_skip: usize,
}

impl Records {
    pub fn feed(&mut self, bytes: &[u8], each: &mut impl FnMut(&[u8])) {
        self.unread.extend_from_slice(bytes);
        let mut rest = &self.unread[..];
        loop {
            let skipped = self.to_skip.min(rest.len());
            (rest, self.to_skip) = (&rest[skipped..], self.to_skip - skipped);
            let Some((header, body)) = rest.split_at_checked(HEADER_BYTES) else { break };
            let Some(length) = payload_length(header) else {
                self.to_skip = 1;
                continue;
            };
            self.to_skip = HEADER_BYTES + length as usize + CHECKSUM_BYTES;
            if length > MAX_PAYLOAD_BYTES {
                continue;
            }
            match body.split_at_checked(length as usize) {
                Some((payload, after)) if after.starts_with(&checksum(payload)) => each(payload),
                // A writer that was killed leaves half a record, with whole ones after it.
                Some((_, after)) if after.len() >= CHECKSUM_BYTES => self.to_skip = 1,
                _ => {
                    self.to_skip = 0;
                    break;
                }
            }
        }
        let read = self.unread.len() - rest.len();
        self.unread.drain(..read);
    }
}
