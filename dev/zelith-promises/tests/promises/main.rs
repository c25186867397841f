//! What the release and the manual promise of the libraries.

mod examples;
mod links;
mod manual;
