//! Opens AES-256-GCM with a nonce of any length (FIPS 197, NIST SP 800-38D).
//!
//! `sops` writes 32-byte nonces, and ring takes only 12. Nothing is sealed here. No table is looked up and no branch is
//! taken by a secret.

type Block = [u8; 16];

/// In the field of AES.
fn times(mut one: u8, other: u8) -> u8 {
    (0..8).fold(0, |product, bit| {
        let term = one & (other >> bit & 1).wrapping_neg();
        one = (one << 1) ^ (0x1b & (one >> 7).wrapping_neg());
        product ^ term
    })
}

fn substitute(byte: u8) -> u8 {
    // The inverse is the 254th power.
    let (inverse, _) = (1..8).fold((1, byte), |(product, power), _| {
        let square = times(power, power);
        (times(product, square), square)
    });
    (0..5).fold(0x63, |sum, turn| sum ^ inverse.rotate_left(turn))
}

struct Aes([u8; 240]);

impl Aes {
    fn new(key: &[u8; 32]) -> Self {
        let mut schedule = [0; 240];
        schedule[..32].copy_from_slice(key);
        for word in 8..60 {
            let mut last: [u8; 4] = std::array::from_fn(|byte| schedule[4 * (word - 1) + byte]);
            if word % 4 == 0 {
                last = last.map(substitute);
            }
            if word % 8 == 0 {
                last.rotate_left(1);
                last[0] ^= 1 << (word / 8 - 1);
            }
            (0..4).for_each(|byte| schedule[4 * word + byte] = schedule[4 * (word - 8) + byte] ^ last[byte]);
        }
        Self(schedule)
    }

    fn encrypt(&self, block: u128) -> u128 {
        let keyed =
            |state: Block, round: usize| -> Block { std::array::from_fn(|at| state[at] ^ self.0[16 * round + at]) };
        let state = (1..=14).fold(keyed(block.to_be_bytes(), 0), |state, round| {
            let shifted: Block = std::array::from_fn(|at| substitute(state[(at + 4 * (at % 4)) % 16]));
            let mix = |at: usize| {
                let below = |rows: usize| shifted[at / 4 * 4 + (at + rows) % 4];
                times(below(0), 2) ^ times(below(1), 3) ^ below(2) ^ below(3)
            };
            keyed(if round == 14 { shifted } else { std::array::from_fn(mix) }, round)
        });
        u128::from_be_bytes(state)
    }
}

fn padded(bytes: &[u8]) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

fn ghash(key: u128, first: &[u8], second: &[u8]) -> u128 {
    let lengths = ((first.len() as u128 * 8) << 64) | (second.len() as u128 * 8);
    first.chunks(16).chain(second.chunks(16)).map(padded).chain([lengths]).fold(0, |sum, block| {
        let (factor, mut power) = (sum ^ block, key);
        (0..128).rev().fold(0, |product, bit| {
            let term = power & (factor >> bit & 1).wrapping_neg();
            power = (power >> 1) ^ ((0xe1 << 120) & (power & 1).wrapping_neg());
            product ^ term
        })
    })
}

/// `None` if the tag does not fit.
pub fn open(key: &[u8; 32], nonce: &[u8], context: &[u8], sealed: &[u8], tag: Block) -> Option<Vec<u8>> {
    let aes = Aes::new(key);
    let hash_key = aes.encrypt(0);
    let start = if nonce.len() == 12 { padded(nonce) | 1 } else { ghash(hash_key, &[], nonce) };
    if ghash(hash_key, context, sealed) ^ aes.encrypt(start) ^ u128::from_be_bytes(tag) != 0 {
        return None;
    }
    let counter = |step: u32| (start >> 32 << 32) | u128::from((start as u32).wrapping_add(step));
    let stream = (1..).flat_map(|step| aes.encrypt(counter(step)).to_be_bytes());
    Some(sealed.iter().zip(stream).map(|(byte, mask)| byte ^ mask).collect())
}

#[cfg(test)]
mod tests {
    use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

    use super::*;

    #[test]
    fn it_opens_what_ring_seals_and_nothing_altered() {
        for length in 0..70 {
            let key: [u8; 32] = std::array::from_fn(|at| (at as u8).wrapping_mul(37) ^ length);
            let (plain, nonce): (Vec<u8>, _) = ((0..length).collect(), [length; 12]);
            let (mut sealed, sealer) = (plain.clone(), LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).unwrap()));
            let tag =
                sealer.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::from("a:"), &mut sealed);
            let tag = tag.unwrap().as_ref().try_into().unwrap();
            assert_eq!(open(&key, &nonce, b"a:", &sealed, tag), Some(plain));
            assert_eq!(open(&key, &nonce, b"b:", &sealed, tag), None);
        }
    }
}
