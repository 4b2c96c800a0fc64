// The source of the artifacts beside it. They stand for what users have stored: never rebuild them.
func.func @stored(%q: tensor<?x16xf16>, %k: tensor<?x16xf16>, %v: tensor<?x16xf16>,
                  %total: memref<16xf32>) -> tensor<?x16xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %queries = tensor.dim %q, %c0 : tensor<?x16xf16>
  %keys = tensor.dim %k, %c0 : tensor<?x16xf16>
  %square = tensor.empty(%queries, %keys) : tensor<?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%square : tensor<?x?xf32>) -> tensor<?x?xf32>
  %scores = linalg.matmul_transpose_b ins(%q, %k : tensor<?x16xf16>, tensor<?x16xf16>)
              outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  %p = linalg.softmax dimension(1) ins(%scores : tensor<?x?xf32>)
         outs(%square : tensor<?x?xf32>) -> tensor<?x?xf32>
  %rounded = arith.truncf %p : tensor<?x?xf32> to tensor<?x?xf16>
  %rows = tensor.empty(%queries) : tensor<?x16xf32>
  %start = linalg.fill ins(%zero : f32) outs(%rows : tensor<?x16xf32>) -> tensor<?x16xf32>
  %out = linalg.matmul ins(%rounded, %v : tensor<?x?xf16>, tensor<?x16xf16>)
           outs(%start : tensor<?x16xf32>) -> tensor<?x16xf32>

  %steps = arith.constant dense<[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0,
                                 8.0, 9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0]> : tensor<16xf32>
  %old = bufferization.to_tensor %total restrict : memref<16xf32> to tensor<16xf32>
  %new = arith.addf %old, %steps : tensor<16xf32>
  bufferization.materialize_in_destination %new in writable %total
    : (tensor<16xf32>, memref<16xf32>) -> ()
  return %out : tensor<?x16xf32>
}
