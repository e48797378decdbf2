//! The library's state, and the gate that every call passes: it follows the script's file and
//! applies its faults.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::fs::{self, File, Metadata};
use std::io::{BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use nvml_wrapper_sys::bindings as nvml;

use super::calls::Calls;
use super::history::History;
use super::{
    Array, DRIVER_NOT_LOADED, GPU_IS_LOST, INVALID_ARGUMENT, Out, Reply, UNINITIALIZED, put,
    put_text,
};
use crate::{Fault, Gpu, HANG_LOG, MigSlice, SCRIPT_VARIABLE, Script};

/// How often a call that waits looks at the script again.
pub const POLL: Duration = Duration::from_millis(20);

static PATH: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os(SCRIPT_VARIABLE).map(PathBuf::from));
static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);

/// An `nvmlDevice_t`. A GPU's stays the same for its UUID. A slice's stands for a slot, so that,
/// as in NVML, it comes to mean another slice when the layout changes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    const SLOT_SHIFT: u32 = 16;

    pub fn of_slot(self, slot: u32) -> Self {
        Self(self.0 | (slot as usize + 1) << Self::SLOT_SHIFT)
    }

    fn gpu(self) -> Option<usize> {
        (self.0 & ((1 << Self::SLOT_SHIFT) - 1)).checked_sub(1)
    }

    fn slot(self) -> Option<usize> {
        (self.0 >> Self::SLOT_SHIFT).checked_sub(1)
    }
}

/// What a handle stands for.
pub struct Target<'a> {
    pub index: u32,
    pub gpu: &'a Gpu,
    pub slice: Option<&'a MigSlice>,
    pub history: &'a History,
}

#[derive(Default)]
pub struct Driver {
    pub script: Script,
    /// Held open so that no later script can have its inode.
    file: Option<(File, Metadata)>,
    /// `nvmlInit` less `nvmlShutdown`.
    users: u32,
    /// Every GPU ever scripted, in the order of their handles.
    known: Vec<(String, History)>,
    calls: Calls,
}

impl Driver {
    fn lock() -> Reply<MutexGuard<'static, Self>> {
        let mut driver = DRIVER.lock().unwrap_or_else(PoisonError::into_inner);
        driver.follow_script().ok_or(DRIVER_NOT_LOADED)?;
        Ok(driver)
    }

    fn follow_script(&mut self) -> Option<()> {
        if self.script.is_final {
            return Some(());
        }
        let path = PATH.as_ref()?;
        let stamp = |file: &Metadata| (file.ino(), file.len(), file.mtime(), file.mtime_nsec());
        let current = stamp(&fs::metadata(path).ok()?);
        if self.file.as_ref().is_some_and(|(_, read)| stamp(read) == current) {
            return Some(());
        }
        let file = File::open(path).ok()?;
        let metadata = file.metadata().ok()?;
        match serde_json::from_reader(BufReader::new(&file)) {
            Ok(script) => self.adopt(script),
            Err(error) => eprintln!("fake NVML: {}: {error}", path.display()),
        }
        self.file = Some((file, metadata));
        Some(())
    }

    fn adopt(&mut self, script: Script) {
        // The time up to now passed under the old script.
        for (uuid, history) in &mut self.known {
            if let Some(gpu) = self.script.gpus.iter().find(|gpu| gpu.uuid == *uuid) {
                history.advance(gpu);
            }
        }
        for gpu in &script.gpus {
            if self.handle(gpu).is_err() {
                self.known.push((gpu.uuid.clone(), History::new(gpu)));
            }
        }
        self.script = script;
    }

    fn initialise(&mut self) {
        self.users += 1;
        if self.script.stays_loaded {
            // SAFETY: the name is a C string, and this library is loaded already. Its handle leaks.
            unsafe { libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_LAZY) };
        }
    }

    pub fn handle(&self, gpu: &Gpu) -> Reply<Handle> {
        let position = self.known.iter().position(|(uuid, _)| *uuid == gpu.uuid);
        position.map(|position| Handle(position + 1)).ok_or(INVALID_ARGUMENT)
    }

    pub fn target(&mut self, handle: Handle) -> Reply<Target<'_>> {
        let known = handle.gpu().and_then(|position| self.known.get_mut(position));
        let (uuid, history) = known.ok_or(INVALID_ARGUMENT)?;
        let (index, gpu) =
            (0..).zip(&self.script.gpus).find(|(_, gpu)| gpu.uuid == *uuid).ok_or(GPU_IS_LOST)?;
        let in_slot = |slot| gpu.mig.iter().flatten().nth(slot).ok_or(INVALID_ARGUMENT);
        let slice = handle.slot().map(in_slot).transpose()?;
        history.advance(gpu);
        Ok(Target { index, gpu, slice, history })
    }

    fn fault(&mut self, function: &str, device: Option<Handle>) -> Option<Fault> {
        if self.script.faults.is_empty() && self.script.gpus.iter().all(|it| it.faults.is_empty()) {
            return None;
        }
        let family = function.split_once("_v").map_or(function, |(family, _)| family);
        let among = |faults: &BTreeMap<String, Fault>| {
            [function, family, "*"].iter().find_map(|name| faults.get(*name)).copied()
        };
        among(&self.script.faults).or_else(|| among(&self.target(device?).ok()?.gpu.faults))
    }
}

/// Applies the script's faults. A call that hangs or dawdles holds no lock.
fn pass(function: &str, device: Option<Handle>) -> Reply<MutexGuard<'static, Driver>> {
    let mut logged = false;
    let mut driver = Driver::lock()?;
    if let Driver { script: Script { call_log: Some(path), .. }, calls, .. } = &mut *driver {
        calls.count(function, path);
    }
    loop {
        let Some(fault) = driver.fault(function, device) else { return Ok(driver) };
        drop(driver);
        if let Some(code) = fault.code() {
            return Err(code);
        }
        if let Fault::Delay(milliseconds) = fault {
            sleep(Duration::from_millis(milliseconds));
            return Driver::lock();
        }
        if let Some(path) = PATH.as_ref().filter(|_| !logged) {
            let log = File::options().create(true).append(true).open(path.with_extension(HANG_LOG));
            logged =
                log.and_then(|mut log| log.write_all(format!("{function}\n").as_bytes())).is_ok();
        }
        sleep(POLL);
        driver = Driver::lock()?;
    }
}

/// The way in for every call that needs an initialised library.
pub fn enter(function: &str, device: Option<Handle>) -> Reply<MutexGuard<'static, Driver>> {
    Some(pass(function, device)?).filter(|driver| driver.users > 0).ok_or(UNINITIALIZED)
}

/// Answers a call about a GPU or a slice.
pub fn on_device<T>(
    function: &str,
    device: Handle,
    answer: impl FnOnce(Target) -> Reply<T>,
) -> Reply<T> {
    answer(enter(function, Some(device))?.target(device)?)
}

/// Answers a call that takes no slice.
pub fn on_gpu<T>(
    function: &str,
    device: Handle,
    answer: impl FnOnce(Target) -> Reply<T>,
) -> Reply<T> {
    on_device(function, device, |target| match target.slice {
        Some(_) => Err(INVALID_ARGUMENT),
        None => answer(target),
    })
}

export! { name;
    fn nvmlInit_v2() {
        pass(name, None)?.initialise();
        Ok(())
    }

    fn nvmlInitWithFlags(_flags: u32) {
        pass(name, None)?.initialise();
        Ok(())
    }

    fn nvmlShutdown() {
        enter(name, None)?.users -= 1;
        Ok(())
    }

    fn nvmlSystemGetDriverVersion(text: Array<c_char>, length: u32) {
        put_text({ text }.get(length)?, &enter(name, None)?.script.driver_version)
    }

    fn nvmlDeviceGetCount_v2(count: Out<u32>) {
        put(count, enter(name, None)?.script.gpus.len() as u32)
    }
}
