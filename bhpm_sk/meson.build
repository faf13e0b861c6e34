py.install_sources(
  '__init__.py', 'base.py', 'cli.py', 'commands.py', 'parameters.py', 'predictive.py',
  'threads.py', 'py.typed',
  subdir: 'bhpm_sk',
)

compiled_once = {
  'tables': ['_lookup'],
  'mcmc': ['_cpu', '_diagnostics'],
  'records': ['_arrange', '_sweep'],
}
compiled_per_instruction_set = {
  'mcmc': ['_kernels', '_variates'],
  'outcomes': ['_sampler'],
  'regression': ['_regression'],
  'shrinkage': ['_marginal'],
}

foreach package : [
  'tables', 'mcmc', 'outcomes', 'regression', 'shrinkage', 'records',
  'datasets', 'checks', 'plots', 'report',
]
  destination = 'bhpm_sk' / package
  install_subdir(
    package,
    install_dir: py.get_install_dir() / 'bhpm_sk',
    install_tag: 'python-runtime',
    exclude_directories: ['__pycache__'],
  )
  foreach module : compiled_once.get(package, [])
    py.extension_module(module, package / module + '.pyx', subdir: destination, install: true)
  endforeach
  foreach module : compiled_per_instruction_set.get(package, [])
    foreach instruction_set, flags : instruction_sets
      name = f'@module@_@instruction_set@'
      py.extension_module(
        name,
        package / module + '.pyx',
        cython_args: ['--module-name', f'bhpm_sk.@package@.@name@'],
        c_args: flags,
        dependencies: numpy,
        subdir: destination,
        install: true,
      )
    endforeach
  endforeach
endforeach
