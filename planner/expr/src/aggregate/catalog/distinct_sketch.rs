//! Approximate counts of distinct values: HyperLogLog, with the estimator from Ertl, "New cardinality estimation
//! algorithms for HyperLogLog sketches". The standard error is 0.8%. Small sets are held exactly, as their hashes.

use arrow_array::cast::AsArray;
use damson_types::view_builder::ViewBuilder;
use damson_types::{ArrayRef, Result, Type, hash};

use crate::aggregate::{Accumulator, Groups, for_each_valid};

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const MAX_EXACT: usize = 256;

/// Between stages it is its registers, or else its hashes, which take fewer bytes.
#[derive(Clone)]
enum Sketch {
    /// In ascending order.
    Exact(Vec<u64>),
    Registers(Box<[u8; REGISTERS]>),
}

#[inline(always)]
fn record(registers: &mut [u8; REGISTERS], hash: u64) {
    let register = &mut registers[hash as usize % REGISTERS];
    *register = (*register).max((hash | (REGISTERS as u64 - 1)).leading_zeros() as u8 + 1);
}

impl Sketch {
    /// Returns the bytes by which it grew.
    #[inline]
    fn add(&mut self, hash: u64) -> usize {
        match self {
            Sketch::Registers(registers) => record(registers, hash),
            Sketch::Exact(hashes) => match hashes.binary_search(&hash) {
                Ok(_) => {}
                Err(_) if hashes.len() == MAX_EXACT => return self.merge(&[0; REGISTERS]) + self.add(hash),
                Err(place) => {
                    hashes.insert(place, hash);
                    return size_of::<u64>();
                }
            },
        }
        0
    }

    fn merge(&mut self, other: &[u8]) -> usize {
        match (&mut *self, <&[u8; REGISTERS]>::try_from(other)) {
            (_, Err(_)) => other.as_chunks().0.iter().map(|hash| self.add(u64::from_le_bytes(*hash))).sum(),
            (Sketch::Registers(registers), Ok(other)) => {
                registers
                    .iter_mut()
                    .zip(other)
                    .for_each(|(register, other)| *register = (*register).max(*other));
                0
            }
            (Sketch::Exact(hashes), Ok(other)) => {
                let mut registers = Box::new(*other);
                hashes.iter().for_each(|hash| record(&mut registers, *hash));
                *self = Sketch::Registers(registers);
                REGISTERS
            }
        }
    }
}

struct Sketches {
    /// `None` if the input is sketches to merge.
    input: Option<Type>,
    states: Vec<Sketch>,
    bytes: usize,
}

pub fn accumulator(input: Option<&Type>) -> Box<dyn Accumulator> {
    Box::new(Sketches { input: input.cloned(), states: vec![], bytes: 0 })
}

impl Accumulator for Sketches {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.states.resize(group_count, Sketch::Exact(vec![]));
        let (states, values) = (self.states.as_mut_slice(), &args[0]);
        match self.input.as_ref().map(|ty| hash::column(values, ty)) {
            Some(hashes) => for_each_valid(groups, values.nulls(), |row, group| {
                self.bytes += states[group].add(hashes[row])
            }),
            None => for_each_valid(groups, values.nulls(), |row, group| {
                self.bytes += states[group].merge(values.as_binary_view().value(row))
            }),
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.states.resize(group_count, Sketch::Exact(vec![]));
        let mut views = ViewBuilder::with_capacity(group_count);
        for state in &self.states {
            match state {
                Sketch::Exact(hashes) => {
                    views.write(|out| out.extend(hashes.iter().flat_map(|hash| hash.to_le_bytes())))
                }
                Sketch::Registers(registers) => views.push(registers.as_slice()),
            }
        }
        Ok(views.take_bytes(None))
    }

    fn memory_bytes(&self) -> usize {
        self.bytes + size_of_val(self.states.as_slice())
    }
}

pub fn estimate(sketch: &[u8]) -> i64 {
    if sketch.len() != REGISTERS {
        return (sketch.len() / size_of::<u64>()) as i64;
    }
    let size = REGISTERS as f64;
    let filled: f64 = sketch.iter().filter(|rank| **rank > 0).map(|rank| 0.5f64.powi((*rank).into())).sum();
    let empty = sketch.iter().filter(|rank| **rank == 0).count() as f64 / size;
    let (correction, _) = (0..64)
        .fold((empty, empty), |(sum, power), step| (sum + power * power * 2f64.powi(step), power * power));
    (size * size / (2.0 * std::f64::consts::LN_2) / (size * correction + filled)).round() as i64
}
