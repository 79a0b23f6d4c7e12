import java.io.IOException;
import java.util.StringTokenizer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Partitioner;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;

/**
 * Runs one workload on Hadoop's local job runner, and prints its seconds after start-up.
 *
 * <p>Usage: HadoopJobs WORKLOAD DATA OUT SPILL THREADS
 */
public class HadoopJobs {
    // A join's key is the user's id and one of these, so a user's row sorts just before their events.
    static final char USER = '\1';
    static final char EVENT = '\2';

    public static class Words extends Mapper<LongWritable, Text, Text, LongWritable> {
        private final Text word = new Text();
        private final LongWritable one = new LongWritable(1);

        @Override
        protected void map(LongWritable offset, Text line, Context out)
                throws IOException, InterruptedException {
            for (StringTokenizer words = new StringTokenizer(line.toString()); words.hasMoreTokens(); ) {
                word.set(words.nextToken());
                out.write(word, one);
            }
        }
    }

    public static class Tag extends Mapper<LongWritable, Text, Text, Text> {
        private final Text key = new Text();
        private final Text rest = new Text();
        private char tag;

        @Override
        protected void setup(Context task) {
            Path file = ((FileSplit) task.getInputSplit()).getPath();
            tag = file.getParent().getName().equals("users") ? USER : EVENT;
        }

        @Override
        protected void map(LongWritable offset, Text line, Context out)
                throws IOException, InterruptedException {
            if (offset.get() == 0) {
                return; // the header
            }
            String row = line.toString();
            int comma = row.indexOf(',');
            key.set(row.substring(0, comma) + tag);
            rest.set(row.substring(comma));
            out.write(key, rest);
        }
    }

    public static class ByUser extends Partitioner<Text, Text> {
        @Override
        public int getPartition(Text key, Text value, int reducers) {
            return Math.floorMod(Text.Comparator.hashBytes(key.getBytes(), key.getLength() - 1), reducers);
        }
    }

    /** A left join in which each user has at most one row. */
    public static class Meet extends Reducer<Text, Text, Text, NullWritable> {
        private final Text row = new Text();
        private String user;
        private String details;

        @Override
        protected void setup(Context out) throws IOException, InterruptedException {
            row.set("user_id,ts,product_id,amount,page,name,city,joined");
            out.write(row, NullWritable.get());
        }

        @Override
        protected void reduce(Text key, Iterable<Text> values, Context out)
                throws IOException, InterruptedException {
            String tagged = key.toString();
            String id = tagged.substring(0, tagged.length() - 1);
            if (tagged.charAt(id.length()) == USER) {
                user = id;
                details = values.iterator().next().toString();
                return;
            }
            String right = id.equals(user) ? details : ",,,";
            for (Text event : values) {
                row.set(id + event + right);
                out.write(row, NullWritable.get());
            }
        }
    }

    public static void main(String[] args) throws Exception {
        String data = args[1];
        int threads = Integer.parseInt(args[4]);
        Configuration conf = new Configuration();
        conf.set("mapreduce.framework.name", "local");
        conf.set("fs.defaultFS", "file:///");
        conf.set("hadoop.tmp.dir", args[3]);
        conf.set("mapreduce.jobtracker.staging.root.dir", args[3]);
        conf.setInt("mapreduce.local.map.tasks.maximum", threads);
        conf.setInt("mapreduce.local.reduce.tasks.maximum", threads);
        conf.setInt("mapreduce.task.io.sort.mb", Math.min(512, 2048 / threads));
        conf.setFloat("mapreduce.reduce.shuffle.input.buffer.percent", 0.5f / threads);
        conf.setLong("mapreduce.input.fileinputformat.split.minsize", 128 << 20);
        conf.setInt("mapreduce.client.completion.pollinterval", 50);

        Job job = Job.getInstance(conf);
        job.setNumReduceTasks(threads);
        job.setOutputKeyClass(Text.class);
        if (args[0].equals("wordcount")) {
            FileInputFormat.setInputPaths(job, new Path(data, "text"));
            job.setMapperClass(Words.class);
            job.setCombinerClass(LongSumReducer.class);
            job.setReducerClass(LongSumReducer.class);
            job.setOutputValueClass(LongWritable.class);
        } else {
            FileInputFormat.setInputPaths(job, new Path(data, "events"), new Path(data, "users"));
            job.setMapperClass(Tag.class);
            job.setMapOutputValueClass(Text.class);
            job.setPartitionerClass(ByUser.class);
            job.setReducerClass(Meet.class);
            job.setOutputValueClass(NullWritable.class);
        }
        FileOutputFormat.setOutputPath(job, new Path(args[2]));

        long start = System.nanoTime();
        boolean done = job.waitForCompletion(false);
        System.out.println((System.nanoTime() - start) / 1e9);
        System.exit(done ? 0 : 1);
    }
}
