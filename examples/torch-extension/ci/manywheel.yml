project: fused-saxpy
install_from: git+https://git.example/manywheel@v{version}
python: [3.10, 3.11, 3.12, 3.13, 3.14]
torch: [2.12, 2.13, 2.14]
targets:
  - {accelerator: cuda, version: [12.6, 13.0]}
preflight: {smoke: ci/smoke.py}
publish:
  to: github://example/fused-saxpy
  url: https://pages.example/fused-saxpy
