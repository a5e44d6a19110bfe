mod archives;
mod bundles;
mod cache;
mod own;
mod packages;
mod registries;
mod site;
mod upstream;
