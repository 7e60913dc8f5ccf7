//! Tests of the library through its public interface, a module for each topic.

mod arrays;
mod casts;
mod crashes;
mod edit_model;
mod expressions;
mod fixtures;
mod groups;
mod import;
mod index_results;
mod presets;
mod reads;
mod rules;
mod sets;
mod sorting;
mod views;
