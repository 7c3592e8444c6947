#include "orchestrator/data/foreign.h"

#include <isa-l/crc.h>
#include <string.h>

typedef struct Foreign {
    const char *magic;
    size_t magic_bytes;
    const char *extensions[4];
    const char *refusal;
    bool shares_magic;  // with other formats, so the extension or `marker` must agree
    const char *marker; // somewhere in the first bytes
} Foreign;

#define ZIP MAGIC("PK\3\4")
#define AS_TABLE "save its columns as .npy or .csv"
#define AS_ARRAYS "load it, and save each array with numpy.save"
#define ZIPPED_ZARR "is a zipped Zarr store; unpack it with unzip, and name the folder"
#define AS_SHEET "save the sheet as CSV"
#define AS_FOLDER "name the folder that holds the images, and give the stream `image = \"pixels\";`"
#define AS_PIXELS "decode the images, and save them as one array with numpy.save"

static const Foreign foreigners[] = {
    {MAGIC("version https://git-lfs"), {0}, "is a Git LFS pointer, not the data; run `git lfs pull`"},
    {MAGIC("PAR1"), {".parquet", ".pq"}, "is a Parquet file; " AS_TABLE},
    {MAGIC("ARROW1"), {".arrow", ".feather"}, "is an Arrow or Feather file; " AS_TABLE},
    {MAGIC("FEA1"), {".feather"}, "is a Feather file; " AS_TABLE},
    {MAGIC("\xFF\xFF\xFF\xFF"), {".arrow", ".arrows"}, "is an Arrow stream; " AS_TABLE},
    {MAGIC("ORC"), {".orc"}, "is an ORC file; " AS_TABLE},
    {MAGIC("Obj\1"), {".avro"}, "is an Avro file; " AS_TABLE},
    {MAGIC("SQLite format 3\0"), {0}, "is an SQLite database; " AS_TABLE},
    {ZIP, {".xlsx", ".xlsm", ".xlsb"}, "is an Excel workbook; " AS_SHEET, .shares_magic = true, .marker = "xl/"},
    {MAGIC("\xD0\xCF\x11\xE0"), {".xls"}, "is an Excel 97 workbook; " AS_SHEET},
    {ZIP, {".ods"}, "is an OpenDocument spreadsheet; " AS_SHEET, .shares_magic = true, .marker = "opendocument"},
    {ZIP, {".pt", ".pth"}, "is a PyTorch file; " AS_ARRAYS, .shares_magic = true, .marker = "/data.pkl"},
    {ZIP, {0}, ZIPPED_ZARR, .shares_magic = true, .marker = "zarr.json"},
    {ZIP, {0}, ZIPPED_ZARR, .shares_magic = true, .marker = ".zarr/"},
    {ZIP, {0}, ZIPPED_ZARR, .shares_magic = true, .marker = ".zgroup"},
    {ZIP, {0}, ZIPPED_ZARR, .shares_magic = true, .marker = ".zarray"},
    {MAGIC("\x80\x02\x8A\x0A\x6C\xFC"), {".pt", ".pth"}, "is a PyTorch file; " AS_ARRAYS},
    {MAGIC("\x80"), {".pkl", ".pickle", ".joblib"}, "is a Python pickle; " AS_ARRAYS},
    {MAGIC(""), {".safetensors"}, "is a safetensors file; " AS_ARRAYS, .shares_magic = true},
    {MAGIC("MATLAB 5.0 MAT-file"),
     {0},
     "is a MATLAB v5 file; load it with scipy.io.loadmat and save each array with numpy.save, or save it with -v7.3"},
    {MAGIC("CDF"), {".nc", ".cdf"}, "is classic NetCDF; convert it with `nccopy -k nc4`"},
    {MAGIC("\x0E\x03\x13\x01"), {".hdf", ".h4"}, "is HDF4; convert it with `h4toh5`"},
    {MAGIC("GRIB"), {".grib", ".grib2", ".grb", ".grb2"}, "is a GRIB file; convert it with `cdo -f nc4 copy`"},
    {MAGIC("SIMPLE  ="), {".fits"}, "is a FITS file; " AS_ARRAYS},
    {MAGIC("\x89PNG"), {".png"}, "is a PNG image; " AS_FOLDER},
    {MAGIC("\xFF\xD8\xFF"), {".jpg", ".jpeg"}, "is a JPEG image; " AS_FOLDER},
    {MAGIC("II*\0"), {".tif", ".tiff"}, "is a TIFF image; " AS_PIXELS},
    {MAGIC("MM\0*"), {".tif", ".tiff"}, "is a TIFF image; " AS_PIXELS},
    {MAGIC("\x28\xB5\x2F\xFD"), {".zst"}, "is compressed with Zstandard; unpack it with unzstd"},
    {MAGIC("\xFD\x37zXZ"), {".xz"}, "is compressed with xz; unpack it with unxz"},
    {MAGIC("BZh"), {".bz2"}, "is compressed with bzip2; unpack it with bunzip2"},
};

static bool holds(const FileStart *start, const char *text) {
    return text && memmem(start->bytes, start->count, text, strlen(text));
}

static bool matches(const Foreign *foreign, const FileStart *start, bool may_be_any_bytes) {
    enum { UNMISTAKABLE_BYTES = 16 };
    if (!starts_with_magic(start, foreign->magic, foreign->magic_bytes)) return false;
    if (foreign->magic_bytes >= UNMISTAKABLE_BYTES || holds(start, foreign->marker)) return true;
    for (int i = 0; i < COUNT_OF(foreign->extensions); i++)
        if (has_extension(start->path, foreign->extensions[i])) return true;
    return !foreign->shares_magic && !may_be_any_bytes;
}

// It has no magic number, but starts with a record's length and that length's masked CRC.
static bool is_tfrecord(const FileStart *start) {
    unsigned char length[8];
    uint32_t saved;
    if (start->count < sizeof length + sizeof saved) return false;
    memcpy(length, start->bytes, sizeof length);
    memcpy(&saved, start->bytes + sizeof length, sizeof saved);
    uint32_t crc = ~crc32_iscsi(length, sizeof length, ~0U);
    return saved == (crc >> 15 | crc << 17) + 0xA282EAD8;
}

const char *foreign_format(const FileStart *start, bool may_be_any_bytes) {
    if (starts_with_magic(start, ZIP) && holds(start, ".npy")) return NULL; // an .npz, whatever it is called
    if (is_tfrecord(start) || has_extension(start->path, ".tfrecord") || has_extension(start->path, ".tfrecords"))
        return "is a TFRecord file; " AS_ARRAYS;
    for (int i = 0; i < COUNT_OF(foreigners); i++)
        if (matches(&foreigners[i], start, may_be_any_bytes)) return foreigners[i].refusal;
    return NULL;
}
