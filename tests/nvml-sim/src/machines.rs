//! Machines for tests and the demo. Names, memory and capabilities are those that real cards report.

use crate::machine::{Gpu, Machine, Slice};

#[derive(Clone, Copy)]
pub struct Model(&'static str, u64, (i32, i32));

pub const H100: Model = Model("NVIDIA H100 80GB HBM3", 81559, (9, 0));
pub const A100: Model = Model("NVIDIA A100-SXM4-40GB", 40960, (8, 0));
pub const A100_80GB: Model = Model("NVIDIA A100 80GB PCIe", 81920, (8, 0));
pub const A10: Model = Model("NVIDIA A10", 23028, (8, 6));
pub const L40S: Model = Model("NVIDIA L40S", 46068, (8, 9));
pub const M10: Model = Model("Tesla M10", 8192, (5, 0));

fn uuid(kind: &str, text: &str) -> String {
    let hash = |salt: u64| {
        text.bytes()
            .fold(salt, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
    };
    let hex = format!("{:016x}{:016x}", hash(1), hash(2));
    format!("{kind}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

/// GPUs in pairs on PCIe switches, half on each socket. They are in PCI order, and their minor numbers are not.
pub fn with(name: &str, models: &[Model]) -> Machine {
    let count = models.len() as u32;
    let gpu = |(index, model): (u32, &Model)| Gpu {
        uuid: uuid("GPU", &format!("{name}/{index}")),
        name: model.0.into(),
        memory_mib: model.1,
        capability: model.2,
        minor: (index + 1) % count,
        pci_bus: 0x1a + 3 * index,
        numa: Some(2 * index / count),
        pcie_switch: Some(index / 2),
        ..Gpu::default()
    };
    Machine { gpus: (0..).zip(models).map(gpu).collect(), ..Machine::default() }
}

/// The lab's nodes.
pub fn named(name: &str) -> Option<Machine> {
    let machine = match name {
        "h100" | "h100-twin" => with(name, &[H100; 4]).on_nvswitch(),
        "a100" => with(name, &[A100; 4]),
        "l40s" => with(name, &[L40S; 2]),
        "mixed" => with(name, &[M10, A10, M10, M10]),
        "spare" => with(name, &[A100_80GB; 2]),
        "nvidia-default" | "nvidia-installed" | "operator" | "driver-only" | "no-cdi" | "red-hat" => {
            with(name, &[H100; 2])
        }
        _ => return None,
    };
    Some(Machine { plays_loads: true, ..machine })
}

impl Machine {
    pub fn on_nvswitch(mut self) -> Self {
        for gpu in &mut self.gpus {
            gpu.nvlinks = vec![None; 12];
        }
        self
    }

    pub fn uuids_in_pci_order(&self) -> Vec<String> {
        let mut gpus: Vec<_> = self.gpus.iter().collect();
        gpus.sort_by_key(|gpu| gpu.pci_bus);
        gpus.into_iter().map(|gpu| gpu.uuid.clone()).collect()
    }
}

impl Gpu {
    /// Puts it in MIG mode, with slices of these sizes in sevenths.
    pub fn slice(&mut self, sizes: &[u32]) {
        let slice = |(gpu_instance, size): (u32, &u32)| Slice {
            uuid: uuid("MIG", &format!("{}/{gpu_instance}/{size}", self.uuid)),
            memory_mib: self.slice_memory_mib(*size),
            size: *size,
            gpu_instance,
        };
        self.mig = Some((1..).zip(sizes).map(slice).collect());
    }

    pub(crate) fn slice_memory_mib(&self, size: u32) -> u64 {
        (self.memory_mib / 8 - 256) * u64::from(size.next_power_of_two())
    }

    pub fn pci_address(&self) -> String {
        format!("0000:{:02x}:00.0", self.pci_bus)
    }
}
