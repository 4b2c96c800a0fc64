// softmax(Q K^T / 8) V over 8 heads of size 64, for any batch and any number of queries and keys.
//   xeflash run examples/attention.mlir --check
//   xeflash compile examples/attention.mlir --target xe2 -o attention.spv
#each = affine_map<(b, h, i, j) -> (b, h, i, j)>

func.func @attention(%q: tensor<?x8x?x64xf16>, %k: tensor<?x8x?x64xf16>, %v: tensor<?x8x?x64xf16>)
    -> tensor<?x8x?x64xf16> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant 0.125 : f32
  %batch = tensor.dim %q, %c0 : tensor<?x8x?x64xf16>
  %queries = tensor.dim %q, %c2 : tensor<?x8x?x64xf16>
  %keys = tensor.dim %k, %c2 : tensor<?x8x?x64xf16>

  %square = tensor.empty(%batch, %queries, %keys) : tensor<?x8x?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%square : tensor<?x8x?x?xf32>) -> tensor<?x8x?x?xf32>
  %dots = linalg.contract indexing_maps = [
      affine_map<(b, h, i, j, d) -> (b, h, i, d)>,
      affine_map<(b, h, i, j, d) -> (b, h, j, d)>,
      affine_map<(b, h, i, j, d) -> (b, h, i, j)>]
    ins(%q, %k : tensor<?x8x?x64xf16>, tensor<?x8x?x64xf16>)
    outs(%zeros : tensor<?x8x?x?xf32>) -> tensor<?x8x?x?xf32>
  %scores = linalg.generic {
    indexing_maps = [#each, #each],
    iterator_types = ["parallel", "parallel", "parallel", "parallel"]
  } ins(%dots : tensor<?x8x?x?xf32>) outs(%square : tensor<?x8x?x?xf32>) {
  ^bb0(%dot: f32, %unused: f32):
    %score = arith.mulf %dot, %scale : f32
    linalg.yield %score : f32
  } -> tensor<?x8x?x?xf32>
  %weights = linalg.softmax dimension(3) ins(%scores : tensor<?x8x?x?xf32>)
    outs(%square : tensor<?x8x?x?xf32>) -> tensor<?x8x?x?xf32>

  %rows = tensor.empty(%batch, %queries) : tensor<?x8x?x64xf32>
  %start = linalg.fill ins(%zero : f32) outs(%rows : tensor<?x8x?x64xf32>) -> tensor<?x8x?x64xf32>
  %sums = linalg.contract indexing_maps = [
      affine_map<(b, h, i, d, j) -> (b, h, i, j)>,
      affine_map<(b, h, i, d, j) -> (b, h, j, d)>,
      affine_map<(b, h, i, d, j) -> (b, h, i, d)>]
    ins(%weights, %v : tensor<?x8x?x?xf32>, tensor<?x8x?x64xf16>)
    outs(%start : tensor<?x8x?x64xf32>) -> tensor<?x8x?x64xf32>
  %out = arith.truncf %sums : tensor<?x8x?x64xf32> to tensor<?x8x?x64xf16>
  return %out : tensor<?x8x?x64xf16>
}
