from gpuacc.cli import main

main()
