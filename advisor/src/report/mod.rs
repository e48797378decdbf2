//! The report of a period, and its formats. All of it is pure.
//!
//! [`make`] turns books, advice and outcomes into a `Report`. `outline` puts that into words once,
//! and each format that people read draws the outline. The CSV is the report's bill.

mod action;
mod bill;
mod completeness;
mod email;
mod headline;
mod make;
mod markdown;
mod outline;
mod page;
mod part;
mod plain;
mod previous;
mod sections;
mod sheet;
mod strangers;
#[cfg(test)]
mod tests;

pub use email::email_html;
pub use headline::{firm, priced, subject, working, working_label};
pub use make::{Sources, make, time_zone};
pub use markdown::markdown;
pub use page::{STYLE, contents, html};
pub use part::check_team;
pub use plain::{first_screen, slack, slack_text, text};
pub use previous::Previous;
pub use sheet::csv;
pub use strangers::{has_strangers, misspellings};
