//! Hands a target to libFuzzer. A panic is saved and the search goes on, so that one run shows
//! every fault that it reaches.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::panic::{PanicHookInfo, catch_unwind, set_hook};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, fs, process, thread};

use super::{Part, escaped, selected};

type Callback = extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(count: *mut c_int, words: *mut *mut *mut c_char, one: Callback)
    -> c_int;
}

/// An input that takes this long is a finding. Most take a millisecond.
const PATIENCE: Duration = Duration::from_secs(20);

static BEGUN: AtomicU64 = AtomicU64::new(0);
static TARGET: OnceLock<(&[Part], PathBuf)> = OnceLock::new();
/// The place and message of the latest panic.
static PANIC: Mutex<(String, String)> = Mutex::new((String::new(), String::new()));

/// libFuzzer ends the process. Its flags are the lines of `FUZZ_FLAGS`.
pub fn run(parts: &'static [Part], seeds: &[Vec<u8>]) {
    let folder = PathBuf::from(env::var_os("FUZZ_FOLDER").expect("run tests/fuzz.sh"));
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(folder.join(format!("corpus/seed-{number}")), seed).unwrap();
    }
    TARGET.set((parts, folder.join("findings"))).unwrap();
    set_hook(Box::new(|panic: &PanicHookInfo| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        *PANIC.lock().unwrap() = (place, panic.to_string());
    }));
    thread::spawn(abort_when_stuck);
    let flags = env::var("FUZZ_FLAGS").unwrap();
    let words = ["fuzz"].into_iter().chain(flags.lines());
    let mut words = Vec::from_iter(words.map(|word| CString::new(word).unwrap().into_raw()));
    // SAFETY: the words are C strings that are never freed, and the count is theirs.
    unsafe { LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut words.as_mut_ptr(), one) };
}

/// libFuzzer's own alarm works only on the main thread, where no test runs. It saves the input that
/// it was trying when the process aborts.
fn abort_when_stuck() {
    loop {
        let begun = BEGUN.load(Relaxed);
        thread::sleep(PATIENCE);
        if BEGUN.load(Relaxed) == begun {
            eprintln!("one input has taken over {PATIENCE:?}");
            process::abort();
        }
    }
}

extern "C" fn one(data: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer lends this many bytes for the call, and never a null pointer.
    let input = unsafe { std::slice::from_raw_parts(data, length) };
    BEGUN.fetch_add(1, Relaxed);
    let (parts, findings) = TARGET.get().unwrap();
    let ((name, part), bytes) = selected(parts, input);
    if catch_unwind(|| part(bytes)).is_err() {
        let (place, message) = &*PANIC.lock().unwrap();
        let path = findings.join(place.replace(['/', ':'], "-"));
        let finding = format!("{message}\n=== {name}\n{}", escaped(bytes));
        // The shortest for each place is kept.
        if !path.metadata().is_ok_and(|known| known.len() <= finding.len() as u64) {
            fs::write(path, finding).unwrap();
        }
    }
    0
}
