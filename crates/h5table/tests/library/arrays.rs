//! Array views through the Rust interface. The Python tests compare them with h5py and NumPy.

use h5table::ErrorKind;
use h5table::array::{
    ArrayOptions, ArraySlice, BatchSize, DType, Frame, NdArray, ReduceOptions, Statistic,
    write_array,
};

#[test]
fn view_reads_reduces_and_detects_file_change() {
    let directory = tempfile::tempdir().unwrap();
    let location = directory.path().join("run.h5").display().to_string();
    let values = [1.0, 2.0, f32::NAN, 8.0, 5.0, 3.0];
    let array = ArraySlice::new(&[3, 2], &values);
    let options = ArrayOptions { chunk_shape: Some(vec![2, 1]), ..ArrayOptions::default() };
    let view = write_array(&location, "a", array, &options).unwrap();

    let column = view.slice(&[(..).into(), (-1).into()]).unwrap().read().unwrap();
    assert_eq!(
        (column.shape(), column.values::<f32>().unwrap()),
        (vec![3, 1], &[2.0, 8.0, 3.0][..])
    );
    let statistics = [Statistic::Max, Statistic::ArgMax];
    let results = view.reduce(&statistics, &ReduceOptions::default()).unwrap();
    assert_eq!(results[0].values::<f32>().unwrap(), [5.0, 8.0]);
    assert_eq!(results[1].values::<i64>().unwrap(), [2, 1]);

    let mut batches = view.batches(BatchSize::Rows(1)).unwrap();
    assert_eq!(batches.next().unwrap().unwrap().values::<f32>().unwrap(), [1.0, 2.0]);
    write_array(&location, "b", array, &options).unwrap();
    assert_eq!(batches.next().unwrap().unwrap_err().kind(), &ErrorKind::Changed);
    assert!(batches.next().is_none());
}

#[test]
fn values_rejects_mismatched_element_type() {
    let create_array = |dtype, len, bytes: &[u8]| {
        NdArray::new(Frame::from_shape("a", &[len]), dtype, bytes).unwrap()
    };
    let floats = create_array(DType::F32, 2, bytemuck::cast_slice(&[1.0_f32, 2.0]));
    let error = floats.values::<i32>().unwrap_err();
    assert_eq!(error.kind(), &ErrorKind::Invalid);
    assert_eq!(error.to_string(), "cannot access float32 values as int32");
    assert!(floats.values::<f64>().is_err());
    assert!(floats.values::<[f32; 2]>().is_err());

    assert!(create_array(DType::F64, 0, &[]).values::<f64>().unwrap().is_empty());
    assert_eq!(create_array(DType::Bool, 2, &[1, 0]).values::<bool>().unwrap(), [true, false]);
    assert!(create_array(DType::Bool, 1, &[2]).values::<bool>().is_err());
}

#[test]
fn write_array_error_names_overwrite_option() {
    let directory = tempfile::tempdir().unwrap();
    let location = directory.path().join("run.h5");
    let (array, options) = (ArraySlice::new(&[2], &[1_u8, 2]), ArrayOptions::default());
    write_array(&location, "a", array, &options).unwrap();

    let error = write_array(&location, "a", array, &options).err().unwrap();
    let option_names: Vec<_> = error.cause().options().map(|option| option.name).collect();
    assert_eq!(option_names, ["overwrite"]);
    write_array(&location, "a", array, &options.with_overwrite(true)).unwrap();
}
