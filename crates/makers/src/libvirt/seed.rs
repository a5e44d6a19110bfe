//! The disk from which cloud-init's NoCloud source reads: ISO 9660, with one folder.

const SECTOR: usize = 2048;
/// The sectors of the volume's descriptor, the two path tables, and the folder. The files follow.
const DESCRIPTOR: usize = 16;
const PATH_TABLES: [usize; 2] = [18, 19];
const FOLDER: usize = 20;

/// Linux shows these names in lower case.
pub fn seed(meta_data: &str, network_config: &str, user_data: &str) -> Vec<u8> {
    let files = [("META-DATA.;1", meta_data), ("NETWORK-CONFIG.;1", network_config), ("USER-DATA.;1", user_data)];
    let mut disk = vec![0; (FOLDER + 1) * SECTOR];
    let root = record("\0", FOLDER, SECTOR);
    let mut folder = [root.clone(), record("\x01", FOLDER, SECTOR)].concat();
    for (name, content) in files {
        folder.extend(record(name, disk.len() / SECTOR, content.len()));
        disk.extend(content.as_bytes());
        disk.resize(disk.len().next_multiple_of(SECTOR), 0);
    }
    let sectors = disk.len() / SECTOR;
    let mut put = |sector: usize, offset: usize, bytes: &[u8]| {
        disk[sector * SECTOR + offset..][..bytes.len()].copy_from_slice(bytes);
    };
    put(FOLDER, 0, &folder);
    put(PATH_TABLES[0], 0, &[1, 0, FOLDER as u8, 0, 0, 0, 1, 0]);
    put(PATH_TABLES[1], 0, &[1, 0, 0, 0, 0, FOLDER as u8, 0, 1]);
    put(DESCRIPTOR, 0, format!("\x01CD001\x01\0{:32}{:32}", "", "CIDATA").as_bytes());
    put(DESCRIPTOR, 80, &both_ways(sectors));
    // The first volume of one, its sector size, and the size of a path table.
    put(DESCRIPTOR, 120, &[&[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0][..], &both_ways(10)].concat());
    put(DESCRIPTOR, 140, &(PATH_TABLES[0] as u32).to_le_bytes());
    put(DESCRIPTOR, 148, &(PATH_TABLES[1] as u32).to_be_bytes());
    put(DESCRIPTOR, 156, &root);
    // No publisher and no dates, then the format's version.
    put(DESCRIPTOR, 190, format!("{:623}{}\x01", "", "0000000000000000\0".repeat(4)).as_bytes());
    put(DESCRIPTOR + 1, 0, b"\xffCD001\x01");
    disk
}

fn both_ways(number: usize) -> Vec<u8> {
    [(number as u32).to_le_bytes(), (number as u32).to_be_bytes()].concat()
}

fn record(name: &str, sector: usize, size: usize) -> Vec<u8> {
    let (first_of_1970, flags) = ([70, 1, 1, 0, 0, 0, 0], if sector == FOLDER { 2 } else { 0 });
    let rest = [flags, 0, 0, 1, 0, 0, 1, name.len() as u8];
    let mut record =
        [&[0, 0][..], &both_ways(sector), &both_ways(size), &first_of_1970, &rest, name.as_bytes()].concat();
    record.resize(record.len().next_multiple_of(2), 0);
    record[0] = record.len() as u8;
    record
}
