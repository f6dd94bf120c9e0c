//! What a C library would provide: the entry point and the memory routines that `core` calls.

use core::ffi::{CStr, c_char};

#[cfg(target_arch = "x86_64")]
core::arch::global_asm!(".globl _start", "_start:", "xor ebp, ebp", "mov rdi, rsp", "and rsp, -16", "call {}", sym start);
#[cfg(target_arch = "aarch64")]
core::arch::global_asm!(".globl _start", "_start:", "mov x29, #0", "mov x0, sp", "bl {}", sym start);

unsafe extern "C" fn start(stack: *const usize) -> ! {
    // SAFETY: the kernel starts a program with argc, and then that many C strings, on its stack.
    let argument = unsafe { (*stack > 1).then(|| CStr::from_ptr(*stack.add(2) as *const c_char)) };
    crate::main(argument)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::sys::exit(125)
}

#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    for index in 0..length {
        // SAFETY: the caller passes two regions of `length` bytes.
        unsafe { to.add(index).write_volatile(*from.add(index)) }
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    for index in 0..length {
        // SAFETY: the caller passes a region of `length` bytes.
        unsafe { to.add(index).write_volatile(byte as u8) }
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, length: usize) -> i32 {
    for index in 0..length {
        // SAFETY: the caller passes two regions of `length` bytes.
        let (left, right) = unsafe { (left.add(index).read_volatile(), *right.add(index)) };
        if left != right {
            return i32::from(left) - i32::from(right);
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, length: usize) -> i32 {
    // SAFETY: the contract is memcmp's.
    unsafe { memcmp(left, right, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const u8) -> usize {
    let mut length = 0;
    // SAFETY: the caller passes a string that ends in a NUL.
    while unsafe { text.add(length).read_volatile() } != 0 {
        length += 1;
    }
    length
}
