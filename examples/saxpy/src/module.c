/* saxpy._saxpy. setup.py defines SAXPY_BACKEND, and SAXPY_GPU for a CUDA or HIP build. */
#include <Python.h>

#include "saxpy.h"

static int read_numbers(PyObject *tuple, double *numbers)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        numbers[i] = PyFloat_AsDouble(PyTuple_GetItem(tuple, i));
        if (numbers[i] == -1.0 && PyErr_Occurred())
            return -1;
    }
    return 0;
}

static PyObject *make_list(Py_ssize_t n, const double *numbers)
{
    PyObject *list = PyList_New(n);
    for (Py_ssize_t i = 0; list && i < n; i++) {
        PyObject *item = PyFloat_FromDouble(numbers[i]);
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static int compute(size_t n, double a, const double *x, double *y)
{
#ifdef SAXPY_GPU
    int error = n ? saxpy_on_device(n, a, x, y) : 0; /* a launch of no blocks is an error */
    if (error) {
        PyErr_Format(PyExc_RuntimeError, SAXPY_BACKEND " error %d: %s", error, saxpy_device_error(error));
        return -1;
    }
#else
    saxpy_on_host(n, a, x, y);
#endif
    return 0;
}

static PyObject *saxpy_of_tuples(double a, PyObject *x, PyObject *y)
{
    Py_ssize_t n = PyTuple_Size(x);
    if (n != PyTuple_Size(y))
        return PyErr_Format(PyExc_ValueError, "x has %zd items but y has %zd", n, PyTuple_Size(y));
    double *numbers = PyMem_Calloc(n, 2 * sizeof(double)); /* x, then y */
    if (!numbers)
        return PyErr_NoMemory();

    PyObject *result = NULL;
    if (read_numbers(x, numbers) == 0 && read_numbers(y, numbers + n) == 0 &&
        compute(n, a, numbers, numbers + n) == 0)
        result = make_list(n, numbers + n);
    PyMem_Free(numbers);
    return result;
}

static PyObject *saxpy(PyObject *module, PyObject *arguments)
{
    double a;
    PyObject *x_given, *y_given;
    if (!PyArg_ParseTuple(arguments, "dOO:saxpy", &a, &x_given, &y_given))
        return NULL;

    /* Tuples cannot change under us, so no lock is needed. */
    PyObject *x = PySequence_Tuple(x_given);
    PyObject *y = x ? PySequence_Tuple(y_given) : NULL;
    PyObject *result = y ? saxpy_of_tuples(a, x, y) : NULL;
    Py_XDECREF(x);
    Py_XDECREF(y);
    return result;
}

static int add_backend(PyObject *module)
{
    return PyModule_AddStringConstant(module, "backend", SAXPY_BACKEND);
}

static PyMethodDef methods[] = {
    {"saxpy", saxpy, METH_VARARGS, "saxpy(a, x, y, /)\n--\n\nReturn a*x + y as a list of floats."},
    {NULL},
};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, add_backend},
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "saxpy._saxpy",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__saxpy(void)
{
    return PyModuleDef_Init(&definition);
}
