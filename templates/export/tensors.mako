## Lists a model's inputs and outputs, within a C comment.
<%! from gpuacc.export.syntax import quoted_in_comment %>\
% for role, infos in (("Input", inputs), ("Output", outputs)):
% for label, info in infos.items():
   ${role} ${loop.index}, ${quoted_in_comment(label)}: ${info.dtype.name}${str([-1 if n is None else n for n in info.shape])}
% endfor
% endfor
