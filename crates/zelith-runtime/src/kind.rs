//! The places where a [`Buffer`](crate::Buffer) can live.

pub(crate) use sealed::Place;

mod sealed {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Place {
        Device,
        Host,
        Shared,
    }

    pub trait Sealed {
        const PLACE: Place;
    }
}

/// One of [`Device`], [`Host`] and [`Shared`].
pub trait Kind: sealed::Sealed + Send + Sync + 'static {}

/// A kind that the host can read and write in place.
pub trait HostVisible: Kind {}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $name {}
        impl Kind for $name {}
        impl sealed::Sealed for $name {
            const PLACE: Place = Place::$name;
        }
    )*};
}

kinds! {
    /// The device's own memory: the fastest for kernels, and out of the host's reach.
    Device,
    /// Pinned host memory, which the device reaches over the bus.
    Host,
    /// Memory that the driver moves to whichever side touches it.
    Shared,
}

impl HostVisible for Host {}
impl HostVisible for Shared {}
