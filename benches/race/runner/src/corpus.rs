//! Makes the records of a workload, the same on every machine.

use crate::workloads::Workload;

const STATES: [&str; 4] = ["authorized", "captured", "refunded", "disputed"];
const CURRENCIES: [&str; 5] = ["EUR", "USD", "GBP", "JPY", "CHF"];

/// Keys of hexadecimal digits, each followed by its value: a JSON list of payments, which compresses as real ones do.
pub fn generate(workload: &Workload) -> Vec<u8> {
    let mut random = SplitMix(0);
    let mut bytes = Vec::new();
    for _ in 0..workload.distinct {
        bytes.extend((0..workload.key_bytes).map(|_| b"0123456789abcdef"[random.below(16)]));
        let end = bytes.len() + workload.value_bytes;
        bytes.push(b'[');
        loop {
            let payment = payment(&mut random);
            // The note that fills the rest needs room for its quotes, a letter and the bracket.
            if bytes.len() + payment.len() + 4 > end {
                break;
            }
            bytes.extend(payment.bytes());
        }
        bytes.push(b'"');
        bytes.resize_with(end - 2, || b'a' + random.below(26) as u8);
        bytes.extend(b"\"]");
    }
    bytes
}

fn payment(random: &mut SplitMix) -> String {
    let (id, account, cents) = (random.next() as u32, random.below(10_000), random.below(100_000));
    let (state, currency) = (STATES[random.below(STATES.len())], CURRENCIES[random.below(CURRENCIES.len())]);
    format!(r#"{{"id":"{id:08x}","account":{account},"cents":{cents},"currency":"{currency}","state":"{state}"}},"#)
}

struct SplitMix(u64);

impl SplitMix {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }
}
