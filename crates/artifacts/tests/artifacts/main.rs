mod archives;
mod cache;
mod own;
mod packages;
mod site;
mod upstream;
