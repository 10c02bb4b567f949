// Package backend is the only seam between the maths and the hardware. It has
// arrays in host or accelerator memory, and operations on whole arrays.
//
// An operation runs on the [Device] that holds its operands. On the CPU it
// calls package kernel. On an accelerator it is queued, and an error surfaces
// at the next [Array.Download] or [Device.Synchronize].
//
// Every elementwise kernel has a generated function of the same name here. It
// takes the kernel's reductions first, then its slices as arrays of one shape,
// then its groups, its scalars and its groupSize:
//
//   - An array must be contiguous along rows. An input may repeat one row: see
//     [Array.Broadcast].
//   - A group of m members has m consecutive rows for each row of the arrays.
//     A group of scalars has one column.
//   - A [Scalar] is a constant, or is read from an array of 1×1 or rows×1.
//   - A reduction is written to an array of 1×1, for the total, or rows×1, for
//     each row. The zero Array discards it.
//
// On the CPU only [MatMul] uses several cores; callers split other work into
// tiles, as [Fusion] does. Operands of mismatched shapes or devices are a
// programming error, and panic.
package backend
