// A scale, then a softmax over the last dimension.
//   xeflash opt examples/softmax.mlir -p 'tile-softmax{sizes=2,4 fuse}'
func.func @softmax(%x: tensor<6x10x48xf32>) -> tensor<6x10x48xf32> {
  %half = arith.constant 0.5 : f32
  %empty = tensor.empty() : tensor<6x10x48xf32>
  %scaled = linalg.generic {
    indexing_maps = [affine_map<(b, i, j) -> (b, i, j)>, affine_map<(b, i, j) -> (b, i, j)>],
    iterator_types = ["parallel", "parallel", "parallel"]
  } ins(%x : tensor<6x10x48xf32>) outs(%empty : tensor<6x10x48xf32>) {
  ^bb0(%in: f32, %out: f32):
    %y = arith.mulf %in, %half : f32
    linalg.yield %y : f32
  } -> tensor<6x10x48xf32>
  %p = linalg.softmax dimension(2) ins(%scaled : tensor<6x10x48xf32>)
         outs(%empty : tensor<6x10x48xf32>) -> tensor<6x10x48xf32>
  return %p : tensor<6x10x48xf32>
}
