// Splits a projection into heads, adds a bias and the head's number, and merges the heads again.
//   xeflash opt examples/merge_heads.mlir -p fold-reshapes
func.func @merge_heads(%x: tensor<10x32xf32>, %bias: tensor<4x8xf32>) -> tensor<10x32xf32> {
  %heads = tensor.expand_shape %x [[0], [1, 2]] output_shape [10, 4, 8]
    : tensor<10x32xf32> into tensor<10x4x8xf32>
  %empty = tensor.empty() : tensor<10x4x8xf32>
  %sum = linalg.generic {
    indexing_maps = [
      affine_map<(t, h, d) -> (t, h, d)>,
      affine_map<(t, h, d) -> (h, d)>,
      affine_map<(t, h, d) -> (t, h, d)>],
    iterator_types = ["parallel", "parallel", "parallel"]
  } ins(%heads, %bias : tensor<10x4x8xf32>, tensor<4x8xf32>) outs(%empty : tensor<10x4x8xf32>) {
  ^bb0(%in: f32, %b: f32, %out: f32):
    %h = linalg.index 1 : index
    %whole = arith.index_cast %h : index to i32
    %number = arith.sitofp %whole : i32 to f32
    %biased = arith.addf %in, %b : f32
    %y = arith.addf %biased, %number : f32
    linalg.yield %y : f32
  } -> tensor<10x4x8xf32>
  %merged = tensor.collapse_shape %sum [[0], [1, 2]] : tensor<10x4x8xf32> into tensor<10x32xf32>
  return %merged : tensor<10x32xf32>
}
