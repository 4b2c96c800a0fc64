// Adds the product of two f16 matrices to an f32 buffer, in place.
//   xeflash opt examples/matmul.mlir -p 'split-reduction{factor=4}'
func.func @matmul(%a: memref<20x96xf16>, %b: memref<96x40xf16>, %c: memref<20x40xf32>) {
  linalg.matmul ins(%a, %b : memref<20x96xf16>, memref<96x40xf16>) outs(%c : memref<20x40xf32>)
  return
}
