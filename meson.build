project(
  'bhpm_sk',
  'c', 'cython',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

checked = get_option('bounds_checks') ? 'True' : 'False'
add_project_arguments(
  '-I', meson.project_source_root(),
  '-X', f'boundscheck=@checked@,initializedcheck=@checked@',
  '-X', 'language_level=3,wraparound=False,cdivision=True,auto_pickle=False',
  language: 'cython',
)

# These let loops with comparisons and square roots vectorise. Unlike -ffast-math, they
# reorder no arithmetic.
add_project_arguments(
  cc.get_supported_arguments(
    '-fno-math-errno',
    '-fno-trapping-math',
    '-ffp-contract=fast',
    '-fno-tree-loop-distribute-patterns',  # a short copy is faster as a loop than as memcpy
    '--param=inline-unit-growth=400',  # a call to exp or log would keep its loop scalar
    '--param=vect-max-version-for-alias-checks=40',
  ),
  language: 'c',
)

# NumPy's headers, and its library of random distributions.
numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()
numpy = declare_dependency(
  compile_args: ['-I' + numpy_include, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION'],
  dependencies: [
    cc.find_library('npyrandom', dirs: numpy_include / '../../random/lib'),
    cc.find_library('npymath', dirs: numpy_include / '../lib'),
    cc.find_library('m', required: false),
  ],
)

# bhpm_sk/mcmc/_cpu.pyx checks for exactly these features at run time.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64' and cc.get_argument_syntax() == 'gcc'
  avx2 = ['-mavx2', '-mfma']
  avx512 = ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw', '-mprefer-vector-width=512']
  instruction_sets += {'avx2': avx2, 'avx512': avx2 + avx512}
endif

subdir('bhpm_sk')
