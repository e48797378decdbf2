//! NVML's C functions. Their semantics follow the comments in `nvml.h`.

#![allow(unsafe_code, non_snake_case)]

use std::ffi::c_char;

use nvml_wrapper_sys::bindings as nvml;

/// Exports functions whose bodies give a [`Reply`] and know their own name as `$name`.
macro_rules! export {
    ($name:ident; $(fn $function:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function($($argument: $type),*) -> nvml::nvmlReturn_t {
            fn reply($name: &str, $($argument: $type),*) -> $crate::library::Reply $body
            reply(stringify!($function), $($argument),*).err().unwrap_or(0)
        }
    )*};
}

mod calls;
mod devices;
mod driver;
mod events;
mod gpm;
mod history;
mod peers;
mod processes;
mod sensors;
mod timeline;

type Reply<T = ()> = Result<T, nvml::nvmlReturn_t>;

const UNINITIALIZED: u32 = nvml::nvmlReturn_enum_NVML_ERROR_UNINITIALIZED;
const INVALID_ARGUMENT: u32 = nvml::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT;
const NOT_SUPPORTED: u32 = nvml::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED;
const NOT_FOUND: u32 = nvml::nvmlReturn_enum_NVML_ERROR_NOT_FOUND;
const INSUFFICIENT_SIZE: u32 = nvml::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE;
const DRIVER_NOT_LOADED: u32 = nvml::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED;
const TIMEOUT: u32 = nvml::nvmlReturn_enum_NVML_ERROR_TIMEOUT;
const GPU_IS_LOST: u32 = nvml::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST;
const VERSION_MISMATCH: u32 = nvml::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH;

/// A pointer that the caller passed for one value. It has a pointer's layout, with null as `None`.
type Out<'a, T> = Option<&'a mut T>;

fn put<T>(out: Out<T>, value: T) -> Reply {
    *out.ok_or(INVALID_ARGUMENT)? = value;
    Ok(())
}

/// The caller's array, which NVML's contract says has room for `length` elements.
#[repr(transparent)]
struct Array<T>(*mut T);

impl<T> Array<T> {
    fn get(&mut self, length: u32) -> Reply<&mut [T]> {
        if self.0.is_null() {
            return Err(INVALID_ARGUMENT);
        }
        // SAFETY: an `Array` comes only from a C caller, who vouches for the length passed with it.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.0, length as usize) })
    }
}

fn put_text(buffer: &mut [c_char], text: &str) -> Reply {
    let buffer = buffer.get_mut(..=text.len()).ok_or(INSUFFICIENT_SIZE)?;
    buffer.iter_mut().zip(text.bytes().chain([0])).for_each(|(to, byte)| *to = byte as c_char);
    Ok(())
}

/// What `NVML_STRUCT_VERSION` gives for this version of a structure.
fn struct_version<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(_code: nvml::nvmlReturn_t) -> *const c_char {
    c"scripted error".as_ptr()
}
