//! The collectives, on tensors and on buffers. Both come down to arrays on the host.

use bytemuck::Pod;
use zelith::{
    Array, DType, Element, Tensor, element_count,
    runtime::{Buffer, Stream, kind::Kind},
};
use zelith_cpu::HostBuffer;

use crate::{
    Combine, Communicator, Result,
    agreement::Intent,
    error::{invalid, require},
    session::Reduction,
};

impl Communicator {
    /// Combines the ranks' tensors element by element, and returns the result on the device of
    /// this one. They have one type and shape.
    ///
    /// 8-bit and 16-bit floats travel and are combined as `f32`, and are rounded once. `bool` and
    /// 16-bit integers are combined as `i32`. oneCCL chooses the order of a sum, and what `Max` and
    /// `Min` make of NaN.
    pub fn all_reduce(&mut self, tensor: &Tensor, combine: Combine) -> Result<Tensor> {
        let result = self.reduce_arrays(to_host(tensor), combine)?;
        Ok(Tensor::from_array(tensor.device(), &result)?)
    }

    /// Joins the ranks' tensors along `axis`, in the order of the ranks, and returns the whole on
    /// the device of this one.
    ///
    /// They have one type, and may differ in length along `axis` alone. A negative axis counts from
    /// the last.
    pub fn all_gather(&mut self, tensor: &Tensor, axis: isize) -> Result<Tensor> {
        let whole = self.gather_arrays(to_host(tensor), axis)?;
        Ok(Tensor::from_array(tensor.device(), &whole)?)
    }

    /// Gives `tensor` the values that it has on the rank `root`. It has one type and shape on every
    /// rank. After an error it is unchanged.
    pub fn broadcast(&mut self, tensor: &mut Tensor, root: usize) -> Result<()> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        if let Some(values) = self.broadcast_array(dtype, shape, root, || to_host(tensor))? {
            *tensor = Tensor::from_array(tensor.device(), &values)?;
        }
        Ok(())
    }

    /// As [`all_reduce`](Self::all_reduce), in place on a buffer that `stream` reads and writes.
    pub fn all_reduce_buffer<T: Element + Pod>(
        &mut self,
        stream: &Stream,
        buffer: &Buffer<T, impl Kind>,
        combine: Combine,
    ) -> Result<()> {
        upload(stream, buffer, &self.reduce_arrays(download(stream, buffer), combine)?)
    }

    /// Fills `to` with every rank's `from`, one after another. All of those have one length.
    pub fn all_gather_buffer<T: Element + Pod>(
        &mut self,
        stream: &Stream,
        to: &Buffer<T, impl Kind>,
        from: &Buffer<T, impl Kind>,
    ) -> Result<()> {
        let (ranks, room, len) = (self.ranks(), to.len(), from.len());
        let row = || {
            require!(
                len.checked_mul(ranks) == Some(room),
                "cannot gather {len} elements from each of {ranks} ranks into a buffer of {room}"
            );
            Ok(download(stream, from)?.reshape(&[1, len])?)
        };
        upload(stream, to, &self.gather_arrays(row(), 0)?)
    }

    /// As [`broadcast`](Self::broadcast), on a buffer that `stream` reads or writes.
    pub fn broadcast_buffer<T: Element + Pod>(
        &mut self,
        stream: &Stream,
        buffer: &Buffer<T, impl Kind>,
        root: usize,
    ) -> Result<()> {
        let read = || download(stream, buffer);
        let values = self.broadcast_array(T::DTYPE, &[buffer.len()], root, read)?;
        values.map_or(Ok(()), |values| upload(stream, buffer, &values))
    }

    fn reduce_arrays(&mut self, own: Result<Array>, combine: Combine) -> Result<Array> {
        let prepared = own.and_then(|own| {
            let (dtype, reduction) = (own.dtype(), Reduction::new(own.dtype(), combine)?);
            let call = format!("all_reduce ({combine:?}) of {dtype}{:?}", own.shape());
            Ok((Intent { call, number: 0 }, (own.cast(reduction.dtype)?, reduction, dtype)))
        });
        self.collective("all_reduce", prepared, |session, (own, reduction, dtype), _| {
            let result = session.all_reduce(own.bytes(), reduction)?;
            Ok(Array::from_bytes(own.dtype(), own.shape(), result)?.cast(dtype)?)
        })
    }

    fn gather_arrays(&mut self, own: Result<Array>, axis: isize) -> Result<Array> {
        let prepared = own.and_then(|own| {
            let (shape, axes) = (own.shape(), own.shape().len());
            let along = zelith::graph::axis_of(axis, axes).map_err(|_| {
                invalid!("cannot gather along axis {axis} of a tensor with {axes} axes")
            })?;
            let mut lengths: Vec<_> = shape.iter().map(usize::to_string).collect();
            lengths[along] = "_".to_owned();
            let call = format!("all_gather of {}[{}]", own.dtype(), lengths.join(", "));
            Ok((Intent { call, number: shape[along] }, (own, along)))
        });
        self.collective("all_gather", prepared, |session, (own, along), lengths| {
            let layout = Joined::new(&own, along, &lengths);
            let mut whole = HostBuffer::zeroed(layout.rows.saturating_mul(layout.pitch))?;
            let sizes: Vec<_> = layout.columns.iter().map(|(_, run)| layout.rows * run).collect();
            session.all_gather(own.bytes(), &sizes, |rank, offset, piece| {
                layout.place(&mut whole, rank, offset, piece);
            })?;
            Ok(Array::from_bytes(own.dtype(), &layout.shape, whole)?)
        })
    }

    /// Returns `None` on the root, which alone has to `read`.
    fn broadcast_array(
        &mut self,
        dtype: DType,
        shape: &[usize],
        root: usize,
        read: impl FnOnce() -> Result<Array>,
    ) -> Result<Option<Array>> {
        let (ranks, is_root) = (self.ranks(), self.rank() == root);
        let prepare = || {
            require!(root < ranks, "cannot broadcast from rank {root} of {ranks}");
            let call = format!("broadcast from rank {root} of {dtype}{shape:?}");
            Ok((Intent { call, number: 0 }, is_root.then(read).transpose()?))
        };
        let bytes = element_count(shape).saturating_mul(dtype.size());
        let values = self.collective("broadcast", prepare(), move |session, own, _| {
            session.broadcast(own.as_ref().map_or(&[], Array::bytes), bytes, root)
        })?;
        Ok((!is_root).then(|| Array::from_bytes(dtype, shape, values)).transpose()?)
    }
}

/// A gathered array as rows of bytes, in each of which every rank has one run.
struct Joined {
    shape: Vec<usize>,
    rows: usize,
    pitch: usize,
    /// Where each rank's run starts in a row, and its length.
    columns: Vec<(usize, usize)>,
}

impl Joined {
    fn new(own: &Array, axis: usize, lengths: &[usize]) -> Self {
        let mut shape = own.shape().to_vec();
        shape[axis] = lengths.iter().fold(0, |sum, &len| len.saturating_add(sum));
        let step = element_count(&shape[axis + 1..]).saturating_mul(own.dtype().size());
        let (mut pitch, mut columns) = (0usize, Vec::new());
        for run in lengths.iter().map(|len| len.saturating_mul(step)) {
            columns.push((pitch, run));
            pitch = pitch.saturating_add(run);
        }
        Self { rows: element_count(&shape[..axis]), shape, pitch, columns }
    }

    /// Puts in the `piece` of a rank's own bytes that starts at `offset`.
    fn place(&self, whole: &mut [u8], rank: usize, mut offset: usize, mut piece: &[u8]) {
        let (start, run) = self.columns[rank];
        while !piece.is_empty() {
            let (row, column) = (offset / run, offset % run);
            let (front, rest) = piece.split_at(piece.len().min(run - column));
            whole[row * self.pitch + start + column..][..front.len()].copy_from_slice(front);
            (offset, piece) = (offset + front.len(), rest);
        }
    }
}

fn to_host(tensor: &Tensor) -> Result<Array> {
    Ok(tensor.to_array()?)
}

fn download<T: Element + Pod>(stream: &Stream, buffer: &Buffer<T, impl Kind>) -> Result<Array> {
    Ok(Array::from_vec(&[buffer.len()], stream.to_vec(buffer)?)?)
}

fn upload<T: Pod>(stream: &Stream, buffer: &Buffer<T, impl Kind>, values: &Array) -> Result<()> {
    Ok(stream.upload(&buffer.cast()?, values.bytes())?)
}
