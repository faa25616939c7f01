from gpuacc.cli import start

start()
