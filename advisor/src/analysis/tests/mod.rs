//! Claims about analysis as a whole, from batches to figures.

mod books;
mod causes;
mod figures;
mod nodes;
mod prices;
mod ranks;
mod sources;
mod stalls;
