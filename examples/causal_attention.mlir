// Causal attention over two heads, for any number of queries and keys. The mask comes from indices.
//   xeflash opt examples/causal_attention.mlir -p 'softmax-matmul-fusion{tile-size=16}'
func.func @causal_attention(%q: tensor<2x?x32xf32>, %k: tensor<2x?x32xf32>, %v: tensor<2x?x24xf32>)
    -> tensor<2x?x24xf32> {
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant 0.176776695 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %queries = tensor.dim %q, %c1 : tensor<2x?x32xf32>
  %keys = tensor.dim %k, %c1 : tensor<2x?x32xf32>

  %square = tensor.empty(%queries, %keys) : tensor<2x?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%square : tensor<2x?x?xf32>) -> tensor<2x?x?xf32>
  %dots = linalg.contract indexing_maps = [
      affine_map<(h, i, j, d) -> (h, i, d)>,
      affine_map<(h, i, j, d) -> (h, j, d)>,
      affine_map<(h, i, j, d) -> (h, i, j)>]
    ins(%q, %k : tensor<2x?x32xf32>, tensor<2x?x32xf32>)
    outs(%zeros : tensor<2x?x?xf32>) -> tensor<2x?x?xf32>
  %scores = linalg.generic {
    indexing_maps = [affine_map<(h, i, j) -> (h, i, j)>, affine_map<(h, i, j) -> (h, i, j)>],
    iterator_types = ["parallel", "parallel", "parallel"]
  } ins(%dots : tensor<2x?x?xf32>) outs(%square : tensor<2x?x?xf32>) {
  ^bb0(%dot: f32, %out: f32):
    %i = linalg.index 1 : index
    %j = linalg.index 2 : index
    %visible = arith.cmpi sle, %j, %i : index
    %scaled = arith.mulf %dot, %scale : f32
    %score = arith.select %visible, %scaled, %hidden : f32
    linalg.yield %score : f32
  } -> tensor<2x?x?xf32>
  %p = linalg.softmax dimension(2) ins(%scores : tensor<2x?x?xf32>)
         outs(%square : tensor<2x?x?xf32>) -> tensor<2x?x?xf32>

  %rows = tensor.empty(%queries) : tensor<2x?x24xf32>
  %start = linalg.fill ins(%zero : f32) outs(%rows : tensor<2x?x24xf32>) -> tensor<2x?x24xf32>
  %out = linalg.batch_matmul ins(%p, %v : tensor<2x?x?xf32>, tensor<2x?x24xf32>)
           outs(%start : tensor<2x?x24xf32>) -> tensor<2x?x24xf32>
  return %out : tensor<2x?x24xf32>
}
