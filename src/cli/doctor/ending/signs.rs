//! What a task's words, peak and Xids say of why it failed.

use crate::api::usage::Task;
use crate::text::percentage;

/// The peak is sampled, and the allocation that failed is not in it.
const FULL: f64 = 0.9;
/// Of CUDA and its libraries, PyTorch, CuPy, TensorFlow and JAX. Java's `OutOfMemoryError` is about the host.
const OUT_OF_MEMORY: [&str; 10] = [
    "CUDA out of memory",
    "CUDA error: out of memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "torch.OutOfMemoryError",
    "cuda.OutOfMemoryError",
    "cuda.memory.OutOfMemoryError",
    "OOM when allocating tensor",
    "RESOURCE_EXHAUSTED: Out of memory",
];

/// The words for a full GPU that this text has. They are ours, so they can be shown where the text must not be.
pub fn out_of_memory_words(text: &str) -> Option<&'static str> {
    let text = text.to_ascii_lowercase();
    OUT_OF_MEMORY.into_iter().find(|words| text.contains(&words.to_ascii_lowercase()))
}

pub fn high_peak(task: &Task) -> Option<String> {
    let ratio = task.peak_memory_mib? as f64 / task.allowed_mib().filter(|mib| *mib > 0)? as f64;
    let whole = if task.share_mib.is_some() { "its share" } else { "the card" };
    (ratio >= FULL).then(|| format!("its peak was {} of {whole}", percentage(ratio)))
}

/// A sentence for each.
pub fn xids(task: &Task) -> Vec<String> {
    let own = task.xids.iter().map(|code| xid(*code, "the task's own fault", &task.node));
    let shared = task.shared_xids.iter().map(|code| xid(*code, "the fault of a task on that GPU", &task.node));
    own.chain(shared).collect()
}

fn xid(code: u64, whose: &str, node: &str) -> String {
    let meaning = match code {
        13 => "an exception in a kernel, such as an index out of range",
        31 => "an access to a bad address in GPU memory",
        43 => "a program that was stopped after an error",
        45 => return "Xid 45 is the driver tidying up after a process that was killed".into(),
        _ => return format!("Xid {code} may be the hardware's fault; see `gpuslot doctor node/{node}`"),
    };
    format!("Xid {code} is {meaning}: as a rule {whose}, and not the hardware's")
}
